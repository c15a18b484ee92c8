"""Tells text that YAML cuts off at ` #` from a comment that was meant as one."""

import re

from greenroom.agents.problems import Location, quoted

# Keys that hold what people say or write, in which even one word may go on after a `#`.
_PROSE = re.compile(
    "instructions|system|input|content|task|judge|name|description|objective|final_output"
    "|expect_(not_)?contains|expect_regex"
)
_COMMENT = re.compile(r" (#[^\r\n]+)")  # After two spaces, it is set apart on purpose.
_REST_OF_SENTENCE = re.compile(r"# [a-z].*[.!?]")


def cut_warning(value: str, location: Location, text: str, end: int) -> str | None:
    """Warns of an unquoted value that seems to go on past `end`, its end in `text`."""
    if not (found := _COMMENT.match(text, end)):
        return None
    comment = found[1].rstrip()
    key = next((step for step in reversed(location) if isinstance(step, str)), "")
    if not _is_cut(value, comment, prose=bool(_PROSE.fullmatch(key))):
        return None
    return (
        f"{'is cut' if value else 'is empty'}: YAML takes {quoted(comment, 40)} for a comment. "
        "Put the value in quotes to keep it, or two spaces before a comment."
    )


def _is_cut(value: str, comment: str, *, prose: bool) -> bool:
    if comment[1:2] in ("", " ", "\t", "#"):  # as in `Press # to go on.`
        return prose and value[-1:].isalnum() and bool(_REST_OF_SENTENCE.fullmatch(comment))
    has_letters = any(map(str.isalpha, value))
    return prose or (has_letters and (" " in value or not comment[1].isalpha()))
