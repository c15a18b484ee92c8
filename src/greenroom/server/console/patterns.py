"""The DLP form's rows of patterns: a name and a regex in each, which are taken as typed."""

from collections.abc import Iterator
from dataclasses import replace

from greenroom.agents.problems import Problem, SpecError
from greenroom.agents.spec.validate import validate
from greenroom.runtime.dlp.rules import DlpRules
from greenroom.server.console.forms import Fields
from greenroom.text import printable

_REMOVE = "To remove the pattern, empty both fields."


def take_patterns(form: Fields) -> dict[str, str]:
    """Takes the rows out of the form. Raises `SpecError`, with each problem at its own field."""
    patterns: dict[str, str] = {}
    problems: list[Problem] = []
    rows = (key.partition("_")[2] for key in form if key.startswith(("name_", "regex_")))
    for row in dict.fromkeys(rows):
        name, regex = form.pop(f"name_{row}", ""), form.pop(f"regex_{row}", "")
        problems += (replace(p, path=f"{p.path}_{row}") for p in _problems(name, regex, patterns))
        patterns[name] = regex
    if problems:
        raise SpecError(problems)
    return patterns


def _problems(name: str, regex: str, earlier: dict[str, str]) -> Iterator[Problem]:
    if not (name and regex):
        yield Problem("regex" if name else "name", f"is required. {_REMOVE}")
    elif name in earlier:
        yield Problem("name", f"'{name[:80]}' is taken. Join both regexes with |, or rename one.")
    else:
        try:
            validate(DlpRules, {"patterns": {name: regex}})
        except SpecError as error:
            for each in error.errors:
                yield Problem("name" if each.path == "patterns" else "regex", each.message)


def doubt(regex: str) -> str:
    """Says what a regex asks of the text that its author may not have meant, if anything."""
    if printable(regex) != regex:
        return f"It holds a control character, and reads {printable(regex)}. Type it again."
    if len(regex) > 1 and regex[0] == regex[-1] and regex[0] in "\"'/":
        return f"The text must have the {regex[0]} around it too. Remove both if it need not."
    if regex != regex.strip(" "):
        return "It starts or ends with a space, which the text must have too."
    return ""
