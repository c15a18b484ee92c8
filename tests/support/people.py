"""People who sign in: a scripted identity provider on loopback, and short cuts past it."""

import base64
import hashlib
import json
import secrets
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit

from joserfc import jwt
from joserfc.jwk import ECKey, KeySet

from greenroom.platform.config import IdentityProvider
from greenroom.platform.identity import sign_ins
from greenroom.platform.identity.accounts import Account
from greenroom.platform.identity.keys import digest_of
from tests.support.console import Console


def session_of(platform, name, groups=()):
    """The cookie of a person who has signed in. One who was added ahead stays that person."""
    known = [each for each in platform.get("/people") if each["name"] == name]
    email = f"{digest_of(name)[:8]}@example.com"
    if known and not known[0]["subject"]:
        platform.put(f"/people/{known[0]['id']}/account", {"email": email})
    account = Account("https://id.example.com", f"id of {name}", name, email, sorted(groups))
    return platform.run(sign_ins.sign_in_by_account(platform.core, account))


def console_as(platform, name, groups=()):
    console = Console(platform.url)
    console.http.cookies["greenroom_session"] = session_of(platform, name, groups)
    return console


def sign_in_as(platform, name, groups=()):
    """A client with a person's login, as `greenroom login` gets it."""
    return login_from(console_as(platform, name, groups), platform)


def login_from(console, server):
    verifier = secrets.token_hex(16)
    allowed = console.post("/sign-in/cli", challenge=digest_of(verifier), port=5000).json()
    given = {"code": allowed["go"].partition("code=")[2], "verifier": verifier}
    return server.with_token(server.with_token(None).post("/login", given)["token"])


def _encoded(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class ScriptedProvider(ThreadingHTTPServer):
    """Signs in whoever `claims` says, at once. It takes a code once, and only with its verifier."""

    client_id, client_secret = "greenroom", "only-for-tests"

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.claims, self.userinfo, self.codes, self.asked = {}, {}, {}, {}
        self.metadata = {
            "issuer": self.url,
            "id_token_signing_alg_values_supported": ["ES256", "none"],
            "jwks_uri": f"{self.url}/keys",
            **{
                f"{at}_endpoint": f"{self.url}/{at}"
                for at in ("authorization", "token", "userinfo")
            },
        }
        self.rotate()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    def settings(self, **others):
        usual = {"client_id": self.client_id, "client_secret": self.client_secret}
        return IdentityProvider(**{"issuer": self.url, **usual, **others})

    def rotate(self):
        self.key = ECKey.generate_key("P-256", auto_kid=True)

    def sign(self, claims):
        return jwt.encode({"alg": "ES256", "kid": self.key.kid}, claims, self.key)

    def sign_with_another_key(self, claims):
        return jwt.encode({"alg": "ES256", "kid": self.key.kid}, claims, ECKey.generate_key())

    def leave_unsigned(self, claims):
        parts = {"alg": "none", "kid": self.key.kid}, claims
        return "".join(f"{_encoded(json.dumps(part).encode())}." for part in parts)

    def way_back(self, console, name="ana", next="/", **claims):
        """Begins a sign-in, and returns the address to which the browser is sent back."""
        self.claims = {"sub": f"id of {name}", "preferred_username": name, **claims}
        there = console.get(f"/sign-in/start?{urlencode({'next': next})}").headers["location"]
        return console.get(there).headers["location"]

    def sign_in(self, server, name="ana", **claims):
        """Returns the browser, whose `arrival` is the answer at the way back."""
        console = Console(server.url)
        console.arrival = console.get(self.way_back(console, name, **claims))
        return console


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        provider, url = self.server, urlsplit(self.path)
        if url.path == "/authorization":
            provider.asked = asked = dict(parse_qsl(url.query))
            assert asked["code_challenge_method"] == "S256"
            provider.codes[code := secrets.token_hex(8)] = asked, provider.claims
            back = f"{asked['redirect_uri']}?{urlencode({'code': code, 'state': asked['state']})}"
            return self._answer({}, 302, Location=back)
        subject = unquote(self.headers.get("Authorization", "").removeprefix("Bearer "))
        document = {
            "/.well-known/openid-configuration": provider.metadata,
            "/keys": KeySet([provider.key]).as_dict(private=False),
            "/userinfo": {"sub": subject, **provider.userinfo},
        }.get(url.path)
        return self._answer(document, 200 if document else 404)

    def do_POST(self):
        provider = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        basic = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
        posts = "token_endpoint_auth_methods_supported" in provider.metadata
        client = f"{form['client_id']}:{form.get('client_secret')}" if posts else basic.decode()
        if client != f"{provider.client_id}:{provider.client_secret}":
            return self._answer({"error": "invalid_client"}, 401)
        asked, claims = provider.codes.pop(form["code"], ({}, {}))
        proof = _encoded(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (
            proof,
            form["redirect_uri"],
        ):
            return self._answer({"error": "invalid_grant"}, 400)
        now = int(time.time())
        usual = {"iss": provider.url, "aud": provider.client_id, "iat": now, "exp": now + 300}
        signed = provider.sign({**usual, "nonce": asked["nonce"], **claims})
        return self._answer(
            {"access_token": quote(claims["sub"]), "token_type": "Bearer", "id_token": signed}
        )

    def _answer(self, document, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(document).encode())

    def log_message(self, *_):
        pass
