"""The sandbox's processes as a whole. Only ever run by process 1 of its own PID namespace."""

import os

SIGINT, SIGKILL, SIGPIPE, SIGCHLD, SIGCONT, SIGSTOP, SIGXFSZ = 2, 9, 13, 17, 18, 19, 25


def signal_all_but(spared_marks: set[int], spared_pids: set[int], number: int) -> None:
    """Signals what belongs to no other command, so a process gains nothing by shedding its mark.

    A command's mark is its limit on file locks, which is inherited and no longer enforced.
    """
    _signal(-1, SIGSTOP)  # nothing can fork while we look
    for pid in set(_pids()) - spared_pids:
        if _number_after(b"Max file locks", _about(pid, "limits")) not in spared_marks:
            _signal(pid, number)
    _signal(-1, SIGCONT)


def hold_memory_to(limit_kb: int) -> None:
    """Stands in for a cgroup: past the limit, the largest processes are killed."""
    sizes = []
    for pid in _pids():
        status = _about(pid, "status")
        kinds = (b"\nRssAnon:", b"\nRssShmem:")
        sizes.append((sum(_number_after(kind, status) for kind in kinds), pid))
    total = sum(size for size, _ in sizes)
    for size, pid in sorted(sizes, reverse=True):
        if total > limit_kb:
            _signal(pid, SIGKILL)
            total -= size


def _pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def _about(pid: int, topic: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{topic}", "rb") as file:
            return file.read()
    except OSError:
        return b""


def _number_after(label: bytes, text: bytes) -> int:
    words = text.partition(label)[2].split(None, 1)
    return int(words[0]) if words and words[0].isdigit() else 0


def _signal(pid: int, number: int) -> None:
    try:
        os.kill(pid, number)
    except ProcessLookupError:
        return
