"""The dynamic parts of a skill's text: placeholders, shell blocks and `@` files."""

import re
import shlex
from collections.abc import Mapping, Sequence

from greenroom.errors import GreenroomError

SHELL_BLOCK = re.compile(
    r"(?<!\S)!`(?P<line>[^`\n]+)`|^[ \t]*```![ \t]*\n(?P<fenced>(?:(?![ \t]*```).*\n)+)[ \t]*```",
    re.MULTILINE,
)
_FILE = re.compile(r"(?<!\S)@([^\s`]*[^\s`.,;:!?)])")
_PLACEHOLDER = (
    r"\$ARGUMENTS\[(?P<index>[0-9]{1,4})\]"
    r"|\$(?P<short>[0-9]{1,4})(?!\w|[.,][0-9])"  # and not a price, such as $1.50
    r"|\$(?P<name>[A-Za-z_]\w*)|\$\{(?P<variable>CLAUDE_\w+)\}"
)
_IN_TEXT = re.compile(rf"(?P<escape>\\)?(?:{_PLACEHOLDER})")
_IN_DOUBLE_QUOTES = re.compile(rf"\\.|{_PLACEHOLDER}", re.DOTALL)
_IN_SHELL = re.compile(rf"""'[^']*'|"(?P<quoted>(?:[^"\\]|\\.)*)"|\\.|{_PLACEHOLDER}""", re.DOTALL)
_LEXED = 100_000  # characters. `shlex` is quadratic, so longer arguments are split at spaces.
_MOST_FILLED = 4_000_000


def command_of(block: re.Match[str]) -> str:
    """Returns the command of a match of `SHELL_BLOCK`."""
    return block["line"] or block["fenced"].strip()


def shell_blocks(body: str) -> list[str]:
    """Lists the commands that a skill runs as it loads."""
    return [command_of(block) for block in SHELL_BLOCK.finditer(body)]


def mentioned_files(body: str) -> list[str]:
    """Lists the words that start with `@`, which may name files, outside shell blocks."""
    return list(dict.fromkeys(_FILE.findall(SHELL_BLOCK.sub("", body))))


class Placeholders:
    """Fills in one use of a skill. A value is never read again, as a placeholder or as code."""

    def __init__(self, arguments: str, names: Sequence[str], variables: Mapping[str, str]) -> None:
        try:
            self._words = shlex.split(arguments) if len(arguments) <= _LEXED else arguments.split()
        except ValueError:  # an apostrophe in a sentence
            self._words = arguments.split()
        self._named = dict.fromkeys(names, "") | dict(zip(names, self._words, strict=False))
        self._named["ARGUMENTS"] = arguments
        self._variables = variables
        self.took_arguments = False
        self._room = _MOST_FILLED

    def text(self, text: str) -> str:
        """Fills in prose. What has no value stays as it is written."""

        def fill(found: re.Match[str]) -> str:
            if found["escape"]:
                is_ours = found["index"] or found["short"] or found["name"] in self._named
                return found[0][1:] if is_ours else found[0]
            value = self._value(found)
            return found[0] if value is None else value

        return _IN_TEXT.sub(fill, text)

    def rule(self, rule: str) -> str:
        """Fills in a grant, which takes no arguments."""
        return _IN_TEXT.sub(lambda found: self._variables.get(found["variable"], found[0]), rule)

    def command(self, command: str) -> str:
        """Gives a command its values as shell variables. Single quotes keep awk's `$1`."""
        values = {"ARGUMENTS": self._named["ARGUMENTS"]} if "ARGUMENTS" in command else {}
        self.took_arguments |= bool(values)

        def fill(found: re.Match[str]) -> str:
            if quoted := found.groupdict().get("quoted"):
                return f'"{_IN_DOUBLE_QUOTES.sub(fill, quoted)}"'
            if not found[0].startswith("$") or found["name"] == "ARGUMENTS":
                return found[0]
            value = self._value(found)
            if value is None and not (found["index"] or found["short"] == "0"):
                return found[0]
            if value and found["variable"] and shlex.quote(value) == value:
                return value  # so that rules can see which program it is
            variable = f"SKILL_VALUE_{len(values)}"
            values[variable] = value or ""
            return f"${{{variable}}}"

        filled = _IN_SHELL.sub(fill, command)
        return "".join(f"{name}={shlex.quote(value)}; " for name, value in values.items()) + filled

    def _value(self, found: re.Match[str]) -> str | None:
        if found["variable"]:
            return self._variables.get(found["variable"])
        if found["name"]:
            value = self._named.get(found["name"])
        else:
            index = int(found["index"] or found["short"])
            value = self._words[index] if index < len(self._words) else None
        self.took_arguments |= value is not None
        self._room -= len(value or "")
        if self._room < 0:
            raise GreenroomError(
                f"The skill's placeholders stand for more than {_MOST_FILLED:,} characters. "
                "Put long arguments in a file, and pass its path."
            )
        return value
