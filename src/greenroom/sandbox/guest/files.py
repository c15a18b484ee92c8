"""Answers the host's requests about files."""

import errno
import os
import stat

from greenroom.sandbox.guest import disk, wire


def read(size: bytes, offset: bytes, *paths: bytes) -> list[bytes]:
    """Reads files, and gives two fields for each: a failure or nothing, and the content."""
    fields = []
    for path in paths:
        try:
            fields += [b"", disk.read(os.fsdecode(path), int(offset), int(size))]
        except OSError as error:
            fields += [wire.failure(error), b""]
    return fields


def list_folders(*folders: bytes) -> list[bytes]:
    fields = []
    for folder in folders:
        try:
            entries = disk.entries(os.fsdecode(folder))
            fields += [b"", os.fsencode("/".join(kind + name for name, kind in entries))]
        except OSError as error:
            fields += [wire.failure(error), b""]
    return fields


def status(path: bytes) -> list[bytes]:
    """Whether a name exists, whether it leads to a folder, and where it points if it is a link."""
    marks = [b"1" if test(path) else b"" for test in (os.path.lexists, os.path.isdir)]
    try:
        return [*marks, os.readlink(path)]
    except OSError:
        return [*marks, b""]


def write(path: bytes, data: bytes) -> list[bytes]:
    disk.write(os.fsdecode(path), data)
    return []


def place(*fields: bytes) -> list[bytes]:
    """Creates files from (path, kind, content). Links come last, so nothing goes through one."""
    files = [fields[start : start + 3] for start in range(0, len(fields), 3)]
    for path, kind, content in sorted(files, key=lambda file: file[1] == wire.LINK):
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            if kind != wire.LINK:
                mode = 0o777 if kind == wire.EXECUTABLE else 0o666
                with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
                    file.write(content)
            elif not os.path.lexists(path):
                os.symlink(content, path)
        except OSError as error:
            raise OSError(error.errno, f"{os.fsdecode(path)}: {error.strerror}") from None
    return []


def snapshot(root: bytes, most_bytes: bytes, most_files: bytes, *skipped: bytes) -> list[bytes]:
    """Gives (path, kind, content) for each file and link. Pipes and the like are left out."""
    fields: list[bytes] = []
    left_out = set(skipped)
    bytes_left, files_left, waiting = int(most_bytes), int(most_files), [root]
    while waiting:
        with os.scandir(waiting.pop()) as entries:
            for entry in entries:
                if entry.name in left_out or entry.path in left_out:
                    continue
                mode = entry.stat(follow_symlinks=False).st_mode
                name = entry.path[len(root) + 1 :]
                if stat.S_ISDIR(mode):
                    waiting.append(entry.path)
                elif stat.S_ISLNK(mode):
                    fields += [name, wire.LINK, os.readlink(entry.path)]
                elif stat.S_ISREG(mode):
                    content = disk.read(os.fsdecode(entry.path), 0, bytes_left + 1)
                    fields += [name, wire.EXECUTABLE if mode & 0o100 else wire.PLAIN, content]
                    bytes_left -= len(content)
                files_left -= 1
                if bytes_left < 0:
                    raise OSError(errno.EFBIG, f"the files hold over {int(most_bytes):,} bytes")
                if files_left < 0:
                    raise OSError(errno.EFBIG, f"there are over {int(most_files):,} files")
    return fields
