"""What the fuzzer gives each parser that Greenroom has of its own, and what must then hold.

A target takes any bytes. It may refuse them only with the error that a user would be shown.
"""

import json
import re
import shlex
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from greenroom.agents.definition import read_definition
from greenroom.agents.file_store import MemoryFiles
from greenroom.agents.placeholders import Placeholders
from greenroom.agents.skill import read_skill
from greenroom.agents.spec import templates
from greenroom.agents.spec.rows.formats import READERS
from greenroom.agents.spec.rows.reading import SavedFile, freeze_datasets
from greenroom.agents.spec.validate import validate_spec
from greenroom.agents.spec_files import read_agents
from greenroom.errors import GreenroomError
from greenroom.json_values import read_json
from greenroom.models.failures import AttemptFailed
from greenroom.models.messages import ToolCall
from greenroom.models.model import Request
from greenroom.models.profiles import profile_for
from greenroom.models.reply_stream import ReplyStream
from greenroom.models.wires import chat, messages, responses
from greenroom.models.wires.body import BodyBuilder
from greenroom.policy.actions import Allow, Command, Edit, Fetch
from greenroom.policy.rules import Rule
from greenroom.policy.words import Word
from tests.support import model_streams
from tests.support.model_calls import HELLO, READ, answered
from tests.support.model_turns import Call, Turn
from tests.support.parts import ROOT
from tests.support.permissions import main_agent

WIRES = {"chat": chat.WIRE, "responses": responses.WIRE, "messages": messages.WIRE}
_empty = tempfile.TemporaryDirectory()
FOLDER = Path(_empty.name).resolve()


def two_texts(data):
    first, _, second = data.decode(errors="replace").partition("\n")
    return first, second


def as_windows_saves_it(data):
    return b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")


def is_plain(data):
    return b"\r" not in data and not data.startswith(b"\xef\xbb\xbf")


def shell(data):
    """A rule on the first line, then what it is asked about."""
    rule, text = two_texts(data)
    assert Word.read(shlex.quote(text), "/home").text == text
    try:
        tool = Rule.parse(rule).tool
    except GreenroomError:
        return
    actions = {"WebFetch": Fetch(text), "EditFile": Edit(FOLDER / text.replace("\0", ""))}
    tool = tool if tool in actions else "Bash"

    def is_allowed(mode, **rules):
        rights = main_agent(FOLDER, mode, **rules)
        return isinstance(rights.decide(tool, actions.get(tool, Command(text, FOLDER))), Allow)

    # What only a rule lets through, the same rule must stop when it denies.
    if is_allowed("read-only", allow=[rule]) and not is_allowed("read-only"):
        assert not is_allowed("bypass-permissions", deny=[rule])


def frontmatter(data):
    """The same file as a definition, a skill and a spec."""
    text = data.decode(errors="replace")
    definition = read_definition(text, "a.md")
    assert definition.agent or definition.problems
    skill = read_skill(text, "a/SKILL.md", FOLDER)
    for problem in (*definition.problems, *skill.problems):
        str(problem).encode()
    if is_plain(data):
        saved = as_windows_saves_it(data).decode(errors="replace")
        assert read_definition(saved, "a.md").agent == definition.agent
    with suppress(GreenroomError):
        read_agents(text, "a.yaml")


def streams(data):
    """The name of a wire on the first line, then what a provider sent."""
    name, _, sent = data.partition(b"\n")
    if wire := WIRES.get(name.decode(errors="replace")):
        request = Request("", [HELLO], [READ])
        if message := _message(wire, request, [sent]):
            # However the bytes are cut, it is one answer, and the next request can carry it.
            cut = _message(wire, request, [sent[at : at + 7] for at in range(0, len(sent), 7)])
            assert cut is None or _without_ids(cut) == _without_ids(message)
            again = Request("", [HELLO, *answered(message)], [READ])
            body = wire.body(BodyBuilder(again, "m", "m", profile_for("", "m"), ()))
            json.dumps(body)


def _message(wire, request, chunks):
    stream = ReplyStream(wire.reader(), 60)
    for chunk in (*chunks, b""):
        for delta in () if stream.ended else stream.feed(chunk):
            delta.text.encode()
    assert 0 <= stream.usage_so_far(request).total_tokens < 2**53
    try:
        message = stream.reply(request, "m").message
    except AttemptFailed:
        return None
    for part in _without_ids(message):
        "".join(part).encode()
    return message


def _without_ids(message):
    return [(p.name, p.arguments) if isinstance(p, ToolCall) else (p.text,) for p in message.parts]


def template(data):
    """A trigger's or a skill's template on the first line, then a JSON body or arguments."""
    text, given = two_texts(data)
    skill = Placeholders(given, ["name"], {"SKILL_DIR": "/a b"})
    with suppress(GreenroomError):
        skill.text(text), skill.rule(text), skill.command(text)
    try:
        body = read_json(given.encode())
    except ValueError:
        return
    with suppress(templates.UnfitBody):
        values = templates.values_for(templates.placeholders(text), body)
        assert templates.fill_json([text], values) == [templates.fill(text, values)]
        if not text.startswith("secret://"):
            header = templates.fill_header(text, values)
            assert re.fullmatch("[ -~]*", header) and not header.startswith("secret://")
        address = f"https://example.com/{text}"
        filled = templates.fill_url(address, values)
        assert urlsplit(filled).netloc == "example.com"
        assert all(filled.count(mark) == address.count(mark) for mark in "/?&#=")


def datasets(data):
    """A file's suffix on the first line, then the file."""
    suffix, _, rows = data.partition(b"\n")
    if (suffix := suffix.decode(errors="replace")) in READERS:
        frozen = _frozen(suffix, rows)
        if is_plain(rows):
            assert _frozen(suffix, as_windows_saves_it(rows)) == frozen


def _frozen(suffix, rows):
    spec = validate_spec({"tests": [{"file": f"rows{suffix}"}]})
    file = SavedFile(f"rows{suffix}", rows, lambda case: case)
    try:
        return freeze_datasets(spec, lambda field: file, MemoryFiles(), [])
    except GreenroomError as error:
        str(error).encode()
        return None


def _stream(name):
    turn = Turn("<think>Hm</think> Hé", [Call("Read", {"path": "a"}, "c1")], reasoning="So")
    events = getattr(model_streams, name)(turn, "m")
    lines = (
        e if isinstance(e, bytes) else b"data: %s\n\n" % json.dumps(e).encode() for e in events
    )
    return name.encode() + b"\n" + b"".join(lines)


def _files(*patterns):
    return [path.read_bytes() for pattern in patterns for path in sorted(ROOT.glob(pattern))]


class Target(NamedTuple):
    check: Callable[[bytes], None]
    seeds: list[bytes]


TARGETS = {
    "shell": Target(
        shell,
        [
            b"Bash(git push:*)\ncd a && env X=1 git -C 'b c' push -f \"$y\" | tee ~/*.log 2>&1",
            b"Bash(make *)\nmake test; (for f in a{1,2}; do nice sh -c `b`; done) <<E\n$(c)\nE",
            b"Bash(npm run test)\nif [[ -f x ]]; then npm run test; fi # \\\n xargs <(a) $((1))",
            b"Edit(src/**/*.{py,md})\nsrc/a/../b.py",
            b"WebFetch(domain:*.example.com)\nhttps://a.example.com:8/b?c",
        ],
    ),
    "frontmatter": Target(
        frontmatter,
        [
            *_files("examples/**/*.md", "examples/**/*.yaml", "tests/releases/0.1.0-agents/*.*"),
            b"---\ndescription: >\n  a\ntools: [Read, 'Bash(a:*)']\nx: &a {}\nhooks: *a\n---\nb",
        ],
    ),
    "streams": Target(streams, list(map(_stream, WIRES))),
    "templates": Target(
        template,
        [
            b'a/{b.0.c|d}?e={f}&{{g}}\n{"b": [{"c": "../x\\r\\n"}], "f": {"n": 1.5}, "d": null}',
            b"$ARGUMENTS[1] \\$name \"$0 ${SKILL_DIR}\" '$1'\na 'b c' d",
        ],
    ),
    "datasets": Target(
        datasets,
        [
            b'.csv\nname,input,expect_contains,tags\na,"b,\n""c""",d,e\n,f,g\n',
            b".tsv\ntitle\n\ninput\texpect_regex\texpect_calls\nb\t^c+\t[d]\n",
            b'.jsonl\n{"input": "a", "expect_contains": ["b"], "repeat": 2}\n{"input": "c"}\n',
            b".yaml\n- input: a\n  judge: b\n- {name: c, input: d, expect_regex: e}\n",
        ],
    ),
}
