"""Where a secret may go. Each of its hosts is a name alone, or has a path prefix."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from urllib.parse import quote, unquote, urlsplit

from greenroom.agents.spec.fields import check_url, host_of


def read_host(text: str) -> str:
    """Returns the spelling that is stored, such as `git.example.com/acme`."""
    if text.count(":") > 1 and "[" not in text and "/" not in text:
        text = f"[{text}]"
    try:
        url = check_url(text if "://" in text else f"https://{text}")
        segments = list(filter(None, _segments(url)))
        if any(map(_may_climb, segments)) or re.search(r"[*{}]", "".join(segments)):
            raise ValueError
    except ValueError:
        raise ValueError(
            "must be one host, such as api.example.com, or one with a path prefix, such as "
            "git.example.com/acme, with no wildcard."
        ) from None
    return "/".join([host_of(url), *(quote(segment, safe="@:+=") for segment in segments)])


def refused_place(hosts: Iterable[str], url: str, *, template: bool = False) -> str:
    """Returns "" if the hosts cover an address, and otherwise the part of it that they do not.

    A `template` holds `*` or `{name}`. It is covered if some address that it stands for is.
    """
    host = host_of(url)
    prefixes = [rest for first, *rest in (each.split("/") for each in hosts) if first == host]
    if not prefixes:
        return host
    if [] in prefixes:
        return ""
    segments = _segments(url)
    covered = any(_starts_with(segments, prefix, template) for prefix in prefixes)
    return "" if covered and not any(map(_may_climb, segments)) else host + urlsplit(url).path


def _segments(url: str) -> list[str]:
    """Splits and decodes a path, after `.` and `..` have done what they do in a client."""
    segments: list[str] = []
    for segment in urlsplit(url).path.split("/")[1:]:
        if segment == "..":
            del segments[-1:]
        elif segment != ".":
            segments.append(unquote(segment))
    return segments


def _may_climb(segment: str) -> bool:
    """Says whether some server could read `..` in it, as in `..%2f`, `%252e%252e` or `..;`."""
    for _ in range(3):
        segment = unquote(segment)
    return bool(re.search(r"(^|[/\\])\.\.($|[/\\;?#\s\0])", segment))


def _starts_with(segments: list[str], prefix: list[str], template: bool) -> bool:
    if len(segments) < len(prefix):
        return False
    wanted, given = list(map(unquote, prefix)), segments[: len(prefix)]
    for names in (wanted, given):  # Forges serve a repository with and without it.
        names[-1] = names[-1].removesuffix(".git")
    if not template:
        return wanted == given
    patterns = (re.sub(r"\{[^{}]*\}", "*", each).replace("[", "[[]") for each in given)
    return all(map(fnmatchcase, wanted, patterns))
