"""Parses with tree-sitter-bash, and refuses a tree that bash might not agree with.

The grammar is made for editors, and forgives. It reads `r\\<newline>m` as two words, joins a line
that starts with a backslash to the one before, and misses backticks in a here-document.
"""

import re
import time
from typing import TYPE_CHECKING

from greenroom.policy.words import is_self_contained
from greenroom.threads import TooSlow, end_if_stopped

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

_MOST_BYTES = 128 << 10  # Linux passes no longer argument to bash
_QUICK_BYTES = 1000
_PARSE_CPU_S = 0.5
_MOST_DEPTH = 200  # Each `&&` of a chain is a level too.
_BLANKS = re.compile(rb"(?:(?:\\\n)*[ \t\n](?:[ \t\n]|\\\n)*)?")
_HIDDEN_CODE = re.compile(rb"`|\$(?:\\\n)*[({\[]")
_ESCAPED = re.compile(rb"\\[^\n]")
_DELIMITER = re.compile(rb"""(['"]?)([\w.-]+)\1|\\([\w.-]+)""")
# How bash needs these to start. The grammar also takes `-x2>f`, `!a` and `2v=1` for them.
_STARTS = {
    "file_descriptor": re.compile(rb"[0-9]+\Z"),
    "negated_command": re.compile(rb"![ \t]"),
    "variable_assignment": re.compile(rb"[A-Za-z_]\w*(\[|\+?=)"),
}
_ONE_LINE = ("command", "file_redirect", "herestring_redirect", "redirected_statement")
WORDS = ("word", "number", "raw_string", "string", "concatenation", "command_name")
# What these do depends on the values of variables, which may even be run as code.
EVALUATED = ("expansion", "arithmetic_expansion", "test_command", "subscript", "array")


class Unparsable(Exception):
    pass


def _parser() -> "Parser":
    """Makes one for each use, as checks may run in several threads."""
    import tree_sitter_bash
    from tree_sitter import Language, Parser

    return Parser(Language(tree_sitter_bash.language()))


def syntax_tree(source: bytes) -> "Node":
    """Parses Bash, or raises `Unparsable`."""
    _require(len(source) <= _MOST_BYTES and b"\0" not in source)
    root = _parsed(source)
    _require(not root.has_error)
    _require(not (source[: root.start_byte] + source[root.end_byte :]).strip(b" \t\n"))
    _check(root, source, evaluated=False, depth=0)
    return root


def _parsed(source: bytes) -> "Node":
    """The parser needs quadratic time and memory for some texts, such as `a|a|a|` on and on.

    Running out of time is not `Unparsable`, since the next parse of the same text might succeed.
    """
    parser, end = _parser(), time.thread_time() + _PARSE_CPU_S
    if len(source) <= _QUICK_BYTES:
        return parser.parse(source).root_node
    try:
        return parser.parse(
            lambda at, _: source[at:], progress_callback=lambda *_: time.thread_time() > end
        ).root_node
    except ValueError:
        raise TooSlow from None


def _require(condition: object) -> None:
    if not condition:
        raise Unparsable


def _check(node: "Node", source: bytes, evaluated: bool, depth: int) -> None:
    end_if_stopped()
    _require(depth <= _MOST_DEPTH)
    kind, text = node.type, source[node.start_byte : node.end_byte]
    children = node.children
    _require(kind not in _STARTS or _STARTS[kind].match(text))
    if kind == "command_substitution":
        evaluated = False
        inner = text[1:-1] if text.endswith(b"`") else b""
        _require(not re.search(rb"[`\\#]|<<", inner))
    evaluated = evaluated or kind in EVALUATED
    if kind in WORDS and not evaluated and is_self_contained(text.decode()):
        return
    if kind == "heredoc_redirect":
        children = _check_heredoc(node, source)
    elif kind in ("string", "heredoc_body"):
        children = [child for child in children if not child.type.endswith("_content")]
        for between in _gaps(node, children, source):
            plain = _ESCAPED.sub(b"", between)
            _require(not _HIDDEN_CODE.search(plain) and (kind != "string" or b'"' not in plain))
            _require(not plain.endswith(b"\\"))
    elif kind == "simple_expansion":
        _require(re.fullmatch(rb"\$(\w+|[$?!#@*-])", text))
    elif kind == "comment":
        _require(node.start_byte == 0 or source[node.start_byte - 1] in b" \t\n;&|(")
    elif kind == "ansi_c_string":
        _require(re.fullmatch(rb"\$'(?:[^'\\]|\\.)*'", text, re.DOTALL))
    elif children:
        for gap in _gaps(node, children, source):
            _require(_BLANKS.fullmatch(gap) and not (gap and kind == "concatenation"))
            _require(kind not in _ONE_LINE or b"\n" not in gap.replace(b"\\\n", b""))
    elif node.is_named and kind != "program":
        _require(not _HIDDEN_CODE.search(text) and not re.search(rb"[<>]\(", text))
        _require(evaluated or kind == "special_variable_name" or is_self_contained(text.decode()))
    for child in children:
        _check(child, source, evaluated, depth + 1)


def _gaps(node: "Node", children: "list[Node]", source: bytes) -> list[bytes]:
    """The text of a node that none of these children accounts for."""
    ends = [node.start_byte, *(child.end_byte for child in children)]
    starts = [*(child.start_byte for child in children), node.end_byte]
    return [source[end:start] for end, start in zip(ends, starts, strict=True)]


def _check_heredoc(node: "Node", source: bytes) -> "list[Node]":
    """Finds the document's end as bash does. Returns the children that still need checking."""
    parts = {child.type: child for child in node.children}
    _require({"heredoc_start", "heredoc_body", "heredoc_end"} <= parts.keys())
    start, body, end = parts["heredoc_start"], parts["heredoc_body"], parts["heredoc_end"]
    spelling = _DELIMITER.fullmatch(source[start.start_byte : start.end_byte])
    line_end = source.find(b"\n", start.end_byte)
    if spelling is None or line_end < 0:
        raise Unparsable
    header = [child for child in node.children if child not in (body, end)]
    _require(header[-1].end_byte <= line_end and b"<<" not in source[start.end_byte : line_end])
    _require(not b"".join(_gaps(node, header, source)[:-1]).strip(b" \t"))
    _require(not source[header[-1].end_byte : line_end].strip(b" \t"))
    indent = rb"\t*" if "<<-" in parts else b""
    last_line = re.compile(rb"^%b%b$" % (indent, re.escape(spelling[2] or spelling[3])), re.M)
    found = last_line.search(source, line_end + 1)
    _require(found and found.end() == end.end_byte)
    header.remove(start)
    if spelling[1] or spelling[3]:  # quoted, so nothing in it is expanded
        return header
    _require(b"\\\n" not in source[line_end : end.start_byte])
    _require(not source[line_end : body.start_byte].strip())
    _require(not source[body.end_byte : end.start_byte].strip())
    return [*header, body]
