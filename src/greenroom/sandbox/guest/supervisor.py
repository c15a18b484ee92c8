"""Process 1 of a sandbox. It serves the host on stdin and stdout; when it ends, all ends."""

import _signal  # type: ignore[import-not-found]
import os
import select
import time
from _thread import start_new_thread

from greenroom.sandbox.guest import files, processes, wire

TYPE_CHECKING = False
if TYPE_CHECKING:
    from greenroom.sandbox.guest.bridge import Ports

_WATCH_S = 0.05
_PIPE_BYTES = 1 << 20


class Supervisor:
    def __init__(self) -> None:
        self._ports: Ports | None = None
        self._running: dict[int, int] = {}  # by pid: the request's number, which is also its mark
        self._pipes: dict[int, tuple[int, int]] = {}  # by descriptor: the number and stream
        self._room: dict[int, int] = {}  # by number: bytes it may still print
        self._memory_kb = 0  # 0 when a cgroup sees to it
        self._has_children = False

    def serve(self) -> None:
        alarm, bell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        _signal.signal(processes.SIGINT, _signal.SIG_DFL)  # process 1 gets only what it handles
        _signal.signal(processes.SIGCHLD, lambda *_: None)
        _signal.set_wakeup_fd(bell, warn_on_full_buffer=False)
        watched = 0.0
        while True:
            watching = self._memory_kb and self._has_children
            ready = self._poll([0, alarm, *self._pipes], _WATCH_S * 1000 if watching else None)
            for source in ready:
                if source == 0:
                    kind, number, size = wire.parse_header(_receive(wire.HEADER_BYTES))
                    self._answer(kind, number, wire.parse_body(_receive(size)))
                elif source == alarm:
                    os.read(alarm, 1 << 16)
                    self._reap()
                elif source in self._pipes:
                    self._forward(source)
            for request in self._ports.take_due(ready) if self._ports else ():
                self._answer(*request)
            if watching and time.monotonic() - watched >= _WATCH_S:
                processes.hold_memory_to(self._memory_kb)
                watched = time.monotonic()

    def _poll(self, sources: list[int], timeout_ms: float | None) -> list[int]:
        awaited = self._ports.awaited() if self._ports else {}
        poll = select.poll()
        for source, events in (dict.fromkeys(sources, select.POLLIN) | awaited).items():
            poll.register(source, events)
        return [source for source, _ in poll.poll(timeout_ms)]

    def _answer(self, kind: int, number: int, fields: list[bytes]) -> None:
        try:
            if (reply := self._perform(kind, number, fields)) is not None:
                _send(wire.REPLY, number, reply)
        except OSError as error:
            _send(wire.FAILED, number, [wire.failure(error)])
        except (ValueError, RuntimeError) as error:  # a NUL in a name; no room for a thread
            _send(wire.FAILED, number, [wire.failure(OSError(22, str(error)))])

    def _perform(self, kind: int, number: int, fields: list[bytes]) -> list[bytes] | None:
        if self._ports and kind in wire.PORT_REQUESTS:
            return self._ports.perform(kind, number, fields)
        if kind == wire.SETUP:
            self._ports = _set_up(*fields)
        elif kind == wire.START:
            self._start(number, *fields)
        elif kind == wire.SIGNAL:
            self._signal(int(fields[0]), int(fields[1]))
        elif kind == wire.BUSY:
            return [b"1"] if self._has_children else []
        elif kind == wire.READ:
            return files.read(*fields)
        elif kind == wire.LIST:
            return files.list_folders(*fields)
        elif kind == wire.STATUS:
            return files.status(*fields)
        elif kind == wire.SNAPSHOT:
            return files.snapshot(*fields)
        else:
            return files.write(*fields) if kind == wire.WRITE else files.place(*fields)
        return []

    def _start(
        self,
        number: int,
        script: bytes,
        command: bytes,
        cwd: bytes,
        stdin: bytes,
        merge_stderr: bytes,
        output_bytes: bytes,
        memory_kb: bytes,
        *environment: bytes,
    ) -> None:
        os.chdir(cwd)
        source, feed = os.pipe()
        pipes = {kind: os.pipe() for kind in (wire.STDOUT, wire.STDERR)}
        ends = [source, pipes[wire.STDOUT][1], pipes[wire.STDERR][1]]
        for kind, (pipe, _) in pipes.items():
            os.set_blocking(pipe, False)
            self._pipes[pipe] = number, kind
        self._room[number] = int(output_bytes)
        self._memory_kb, self._has_children = int(memory_kb), True
        try:
            start_new_thread(_feed, (feed, stdin)) if stdin else os.close(feed)
            streams = [*ends[:2], ends[1 if merge_stderr else 2]]
            pid = os.posix_spawn(
                "/bin/bash",
                [b"bash", b"-pc", b"ulimit -x %d; " % number + script, b"bash", command],
                dict(zip(environment[::2], environment[1::2], strict=True)),
                file_actions=[(os.POSIX_SPAWN_DUP2, end, at) for at, end in enumerate(streams)],
                setpgroup=0,  # `setsid` is missing from builds for an old glibc, as conda's are
                setsigdef=(processes.SIGPIPE, processes.SIGXFSZ),
            )
            self._running[pid] = number
        finally:
            for end in ends:
                os.close(end)

    def _signal(self, number: int, signal: int) -> None:
        # A command that has only just started may not have its mark yet.
        young = {pid for pid, other in self._running.items() if other != number}
        processes.signal_all_but(set(self._room) - {number}, young, signal)
        for pid in set(self._running) - young:
            os.kill(pid, signal)

    def _reap(self) -> None:
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                pid, self._has_children = 0, False
            if not pid:
                return
            if number := self._running.pop(pid, 0):
                # All that it printed is in the pipes. A background child may hold them open.
                for pipe in [pipe for pipe, (owner, _) in self._pipes.items() if owner == number]:
                    self._forward(pipe)
                flooded = b"1" if self._room[number] < 0 else b""
                _send(wire.EXITED, number, [b"%d" % os.waitstatus_to_exitcode(status), flooded])

    def _forward(self, pipe: int) -> None:
        number, kind = self._pipes[pipe]
        try:
            data = os.read(pipe, _PIPE_BYTES)
        except BlockingIOError:
            return
        if not data:
            del self._pipes[pipe]
            os.close(pipe)
        elif (room := self._room[number]) >= 0:
            _send(kind, number, [data[:room]])
            self._room[number] -= len(data)
            if len(data) > room:
                self._signal(number, processes.SIGKILL)


def _set_up(user: bytes, group: bytes, ports: bytes, *owned: bytes) -> "Ports | None":
    """Leaves root, if we are, and puts our memory and pipes out of the commands' reach."""
    os.umask(0o022)
    if user:
        for folder in owned:
            os.chown(folder, int(user), int(group))
        os.setgroups([])
        os.setgid(int(group))
        os.setuid(int(user))  # after which the kernel lets nobody trace us
    else:
        import ctypes

        if ctypes.CDLL(None).prctl(4, 0, 0, 0, 0):  # PR_SET_DUMPABLE
            raise OSError(1, "the supervisor cannot be protected")
    if not ports:
        return None
    from greenroom.sandbox.guest import bridge  # sent in only when there is a port

    return bridge.Ports(ports.split())


def _feed(pipe: int, data: bytes) -> None:
    try:
        with open(pipe, "wb") as file:
            file.write(data)
    except BrokenPipeError:
        return


def _receive(size: int) -> bytes:
    data = bytearray()
    while len(data) < size:
        data += os.read(0, min(size - len(data), _PIPE_BYTES)) or os._exit(0)
    return bytes(data)


def _send(kind: int, number: int, fields: list[bytes]) -> None:
    data = memoryview(wire.message(kind, number, fields))
    while data:
        data = data[os.write(1, data) :]


def main() -> None:
    if os.getpid() != 1:  # it signals every process that it can see
        raise SystemExit("the sandbox has no PID namespace of its own")
    Supervisor().serve()
