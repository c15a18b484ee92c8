"""An index on loopback with one package, `rounding`, for pip and for npm."""

import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_WHEEL = "rounding-1.0-py3-none-any.whl"


def _wheel():
    files = {
        "rounding.py": "def cents(amount):\n    return round(amount * 100)\n",
        "rounding-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: rounding\nVersion: 1.0\n",
        "rounding-1.0.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n",
        "rounding-1.0.dist-info/RECORD": "",
    }
    with zipfile.ZipFile(data := io.BytesIO(), "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return data.getvalue()


def _tarball():
    files = {
        "package.json": b'{"name": "rounding", "version": "1.0.0"}',
        "index.js": b"exports.a=7",
    }
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w:gz") as tarball:
        for name, content in files.items():
            member = tarfile.TarInfo(f"package/{name}")
            member.size = len(content)
            tarball.addfile(member, io.BytesIO(content))
    return data.getvalue()


@contextmanager
def open_index(context=None, name="127.0.0.1"):
    """It has `host`, `url`, `paths` for what was asked, and `pages` for what it answers."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            index.paths.append(self.path)
            page = index.pages.get(self.path.partition("?")[0])
            self.send_response(404 if page is None else 200)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", len(page or b""))
            self.end_headers()
            self.wfile.write(page or b"")

        def log_message(self, *words):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as index:
        if context:
            index.socket = context.wrap_socket(index.socket, server_side=True)
        index.host, index.paths = f"{name}:{index.server_port}", []
        index.url = f"{'https' if context else 'http'}://{index.host}"
        index.install = f"pip install -q --index-url {index.url}/simple rounding"
        release = {
            "name": "rounding",
            "version": "1.0.0",
            "dist": {"tarball": f"{index.url}/r.tgz"},
        }
        index.pages = {
            "/simple/rounding/": f'<a href="/{_WHEEL}">{_WHEEL}</a>'.encode(),
            f"/{_WHEEL}": _wheel(),
            "/rounding": json.dumps({"name": "rounding", "versions": {"1.0.0": release}}).encode(),
            "/r.tgz": _tarball(),
        }
        threading.Thread(target=index.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield index
        finally:
            index.shutdown()
