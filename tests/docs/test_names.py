"""The manual and the product name the same commands, flags and variables."""

import re
import shlex

import click
import pytest

from greenroom.cli.main import main
from tests.support.manual import PAGES, blocks, page
from tests.support.parts import ROOT

SPANS = [span for name in PAGES for span in page(name).spans]
TYPED = [command for block in blocks("sh", "console") for command in block.commands]
FLAG = re.compile(r"(?<![\w:-])--?[A-Za-z][\w-]*")
OTHER_PROGRAMS = ("git ", "grep ", "sed ", "sort ", "find ", "node ", "python", "pytest ", "bash ")
OTHER_FLAGS = {"--with", "--all"}  # of uvx, and of a script


def tree(command=main, path=()):
    yield path, command
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from tree(command.get_command(None, name), (*path, name))


COMMANDS = dict(tree())


def flags_of(command):
    options = [option for option in command.params if isinstance(option, click.Option)]
    return {"--help", *(name for option in options for name in option.opts + option.secondary_opts)}


def mentioned(text):
    """The commands that `greenroom a b|c …` names, and the text after them."""
    paths, words = [()], text.split()
    while words and re.fullmatch(r"[a-z][a-z|-]*", words[0]):
        if not isinstance(COMMANDS.get(paths[0]), click.Group):
            break
        names = words.pop(0).split("|")
        paths = [(*path, name) for path in paths for name in names]
    return paths, " ".join(words)


def invocations(line):
    """The arguments of each `greenroom` in a shell line."""
    lexer = shlex.shlex(line, posix=True, punctuation_chars="|&;")
    lexer.whitespace_split = True
    words = list(lexer)
    if "greenroom" in words:
        rest = words[words.index("greenroom") + 1 :]
        yield rest[: rest.index("|")] if "|" in rest else rest


@pytest.mark.parametrize("line", [line for line in TYPED if re.search(r"(^| )greenroom ", line)])
def test_a_command_in_an_example_parses(line):
    (words,) = invocations(line)
    path = ()
    while isinstance(COMMANDS[path], click.Group):
        path = (*path, words.pop(0))
    command = COMMANDS[path]
    # Only the syntax: converting the values would look for the example's files.
    _, left_over, _ = command.make_parser(click.Context(command)).parse_args(words)
    assert left_over == []


def test_every_command_in_the_text_exists_and_has_the_flags_beside_it():
    wrong = []
    for span in SPANS:
        if span.startswith("greenroom "):
            paths, rest = mentioned(span.removeprefix("greenroom "))
            flags = set(FLAG.findall(rest))
            wrong += [span for p in paths if p not in COMMANDS or flags - flags_of(COMMANDS[p])]
    assert wrong == []


def test_every_flag_in_the_text_exists():
    ours = [
        span
        for span in SPANS
        if not span.startswith(
            (*OTHER_PROGRAMS, "kill ", "openssl ", "docker ", "diff -", "VISUAL=")
        )
    ]
    named = {flag for span in ours for flag in FLAG.findall(span)}
    existing = {flag for command in COMMANDS.values() for flag in flags_of(command)}
    assert named - existing - OTHER_FLAGS == set()


def test_every_command_is_documented():
    texts = [text.split("greenroom ", 1)[-1] for text in SPANS + TYPED if " " in text]
    named = {path for text in texts for path in mentioned(text)[0]}
    leaves = {path for path, command in COMMANDS.items() if not isinstance(command, click.Group)}
    assert leaves - named == set()


def test_every_flag_is_documented():
    named = {flag for text in SPANS + TYPED for flag in FLAG.findall(text)}
    missing = {
        option.opts[-1]
        for command in COMMANDS.values()
        for option in command.params
        if isinstance(option, click.Option) and not named & {*option.opts, *option.secondary_opts}
    }
    assert missing == set()


def test_every_variable_in_the_text_is_read():
    files = [*ROOT.glob("src/**/*.py"), ROOT / "tests/support/parts.py"]
    source = "".join(path.read_text() for path in files)
    manual = "".join(page(name).text for name in PAGES)
    named = set(re.findall(r"GREENROOM_[A-Z_]+", manual)) - {"GREENROOM_SECRET_SOME_NAME"}
    assert {name for name in named if name not in source} == set()


def test_every_make_target_of_the_readme_exists():
    targets = set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
    spans = page("README.md").spans + page("docs/developers/development.md").spans
    assert {span.split()[1] for span in spans if span.startswith("make ")} - targets == set()
