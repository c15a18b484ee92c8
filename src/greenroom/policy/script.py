"""A command line, reduced to the programs that it may run and the files that it redirects."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import dropwhile
from pathlib import Path
from typing import TYPE_CHECKING

from greenroom.disk import Disk
from greenroom.policy.syntax import EVALUATED, WORDS, Unparsable, syntax_tree
from greenroom.policy.words import Word, is_self_contained
from greenroom.threads import end_if_stopped

if TYPE_CHECKING:
    from tree_sitter import Node

Folders = frozenset[Path | None]  # where a step may run; None is a folder that cannot be told
_MOST_FOLDERS = 16
_MOST_WORDS = 10_000  # Each part of a path counts as one.
_CHAINS = ("list", "pipeline", "negated_command")
_LOOPS = ("for_statement", "while_statement", "c_style_for_statement")
_GROUPS = (
    *("program", "subshell", "compound_statement", "do_group", "command_substitution"),
    *("process_substitution", "if_statement", "elif_clause", "else_clause", "case_statement"),
    *("case_item", "for_statement", "while_statement"),
)
_PLAIN_VALUES = (
    *WORDS,
    *("simple_expansion", "string_content", "heredoc_body", "heredoc_content", "comment"),
    *("ansi_c_string", "brace_expression", "variable_name", "special_variable_name"),
)
_AND = re.compile(rb"[ \t]*&&")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*(\[.*\])?\+?=", re.ASCII)


@dataclass(frozen=True, slots=True)
class Invocation:
    """One program that a command line may run, with its arguments."""

    words: tuple[Word, ...]  # assignments included
    folders: Folders
    disk: Disk  # which holds those folders

    @property
    def argv(self) -> tuple[Word, ...]:
        return tuple(dropwhile(lambda word: _ASSIGNMENT.match(word.source), self.words))

    def __str__(self) -> str:
        return " ".join(word.source for word in self.words if word.source)


@dataclass(frozen=True, slots=True)
class Redirect:
    target: Word
    writes: bool
    folders: Folders


@dataclass(slots=True)
class Script:
    calls: list[Invocation] = field(default_factory=list)
    redirects: list[Redirect] = field(default_factory=list)


def parse_script(text: str, cwd: Path, disk: Disk) -> Script | None:
    """Parses a command line, or returns None if that cannot be done with certainty."""
    try:
        source = text.encode()
        walk = _Walk(source, cwd, disk)
        walk.visit(syntax_tree(source))
    except (Unparsable, UnicodeError):
        return None
    return walk.script


class _Walk:
    """Visits nodes in source order. The grammar nests `&&`, `|` and redirects unlike bash."""

    def __init__(self, source: bytes, cwd: Path, disk: Disk) -> None:
        self.script = Script()
        self._source, self._disk = source, disk
        self._here: Folders = frozenset([disk.resolve(cwd)])
        self._visited = self._here
        self._operator = ""  # the last one passed
        self._word_starts, self._word_ends = set[int](), set[int]()
        self._words_left = _MOST_WORDS

    def visit(self, node: "Node", redirects: Sequence["Node"] = ()) -> None:
        end_if_stopped()
        if node.type == "redirected_statement":
            own = [child for child in node.children if child.type.endswith("_redirect")]
            if body := node.child_by_field_name("body"):
                self.visit(body, [*own, *redirects])
            else:
                self._command([*own, *redirects])
        elif node.type == "command":
            self._command([*node.children, *redirects])
        elif node.type in _CHAINS:
            for child in node.children[:-1]:
                self.visit(child)
            self.visit(node.children[-1], redirects)
        elif redirects:
            if [word for each in redirects for word in self._redirect(each) if word.source]:
                raise Unparsable
            self.visit(node)
            self._after_heredocs(redirects)
        elif not node.is_named:
            self._pass(node.type)
        elif node.type in _GROUPS and node.children[:1] and node.children[0].type != "((":
            self._group(node)
        elif node.type in _PLAIN_VALUES or re.fullmatch(r"\$\{\w+\}", self._text(node)):
            self._inside(node)
        elif node.type.endswith("_redirect"):
            self._command([node])
        elif node.type not in ("program", "extglob_pattern"):
            self._construct(node)

    def _pass(self, operator: str) -> None:
        self._operator = operator
        if operator not in ("&&", "|", "|&", "!"):  # what follows may run after a failed `cd`
            self._here = self._visited

    def _group(self, node: "Node") -> None:
        before, variable = self._visited, node.child_by_field_name("variable")
        if variable and not self._text(variable).islower():  # as in `for PATH in .`
            self._add((Word(self._text(variable) + "=..."),))
        for child in node.children:
            self.visit(child)
            self._here = self._visited
        if node.type in _LOOPS and self._visited != before and None not in before:
            self._here = self._visited = self._visited | {None}  # the next round starts elsewhere
            self._group(node)

    def _construct(self, node: "Node") -> None:
        """Records an assignment, function, test or the like. Only a rule can allow such a step."""
        text = self._text(node)
        if node.type in ("declaration_command", "unset_command", "variable_assignments"):
            self._add(tuple(map(self._word, node.children)))
            return
        self._add((Word(text, text),))
        self._inside(node, evaluated=node.type != "variable_assignment")

    def _inside(self, node: "Node", evaluated: bool = False) -> None:
        if node.type in WORDS and is_self_contained(self._text(node)):
            return
        for child in node.named_children:
            if evaluated and (child.type.endswith("_expression") or child.type in EVALUATED):
                self._inside(child, evaluated)
            elif not (evaluated and child.child_count == 0):
                self.visit(child)

    def _command(self, parts: Sequence["Node"]) -> None:
        operator, words = self._operator, list[Word]()
        for part in parts:
            if not part.type.endswith("_redirect"):
                words.append(self._word(part))
                continue
            if words and words[-1].end == part.start_byte and self._text(part)[0] != "&":
                if words[-1].source.isdecimal():  # the grammar misses the descriptor in `0<f`
                    words.pop()
                elif words[-1].source.endswith("}"):  # `{name}>f` assigns a variable
                    raise Unparsable
            words += self._redirect(part)
        if words:
            follows = _AND.match(self._source, parts[-1].end_byte)
            certain = bool(follows) and operator not in ("|", "|&", "||", "!")
            self._change_folder(self._add(tuple(words)), certain)
        self._after_heredocs(parts)

    def _add(self, words: tuple[Word, ...]) -> Invocation:
        self.script.calls.append(call := Invocation(words, self._here, self._disk))
        return call

    def _word(self, node: "Node") -> Word:
        if node.start_byte in self._word_ends or node.end_byte in self._word_starts:
            raise Unparsable  # two words with no blank between them are one to bash
        if node.start_byte not in self._word_starts:  # A loop may be walked again.
            self._words_left -= 1 + self._source.count(b"/", node.start_byte, node.end_byte)
        if self._words_left < 0:
            raise Unparsable
        self._word_starts.add(node.start_byte)
        self._word_ends.add(node.end_byte)
        operator = self._operator
        if node.type == "variable_assignment":
            self._inside(node)
        elif node.is_named:
            self.visit(node)
        self._operator = operator
        return Word.read(self._text(node), self._disk.home, node.start_byte, node.end_byte)

    def _redirect(self, node: "Node") -> list[Word]:
        """Returns the command's own words, which the grammar hangs on a redirect before them."""
        if node.type == "heredoc_redirect":
            words = [self._word(child) for child in node.children_by_field_name("argument")]
            for child in node.children_by_field_name("redirect"):
                words += self._redirect(child)
            body = node.children[-2]
            return sorted(words, key=lambda word: word.start) + self._input(body.named_children)
        operator = next(child.type for child in node.children if not child.is_named)
        values = [child for child in node.named_children if child.type != "file_descriptor"]
        words = [self._word(value) for value in values]
        if operator in (">&-", "<&-"):
            return words
        if not words:
            raise Unparsable
        target = words.pop(0)
        if operator == "<<<":
            return words if target.text is not None else [*words, Word("")]
        if operator in (">&", "<&") and re.match(r"-.", target.source, re.DOTALL):
            raise Unparsable  # bash reads `>& -x` as `>&- x`
        copies = operator in (">&", "<&") and re.fullmatch(r"[0-9]+|-", target.text or "")
        if not (copies or target.text == "/dev/null" or values[0].type == "process_substitution"):
            self.script.redirects.append(Redirect(target, operator != "<", self._here))
        return words

    def _input(self, expansions: Sequence["Node"]) -> list[Word]:
        """Visits the expansions in a command's input. They count as an unknown argument."""
        for expansion in expansions:
            self.visit(expansion)
        return [Word("")] if expansions else []

    def _after_heredocs(self, parts: Sequence["Node"]) -> None:
        """The grammar hangs the rest of the line on the here-document."""
        for part in parts:
            if part.type == "heredoc_redirect":
                for index, child in enumerate(part.children[:-2]):
                    done = part.field_name_for_child(index) in (
                        "argument",
                        "redirect",
                        "descriptor",
                    )
                    if not done and child.type not in ("<<", "<<-", "heredoc_start"):
                        self.visit(child)

    def _change_folder(self, call: Invocation, certain: bool) -> None:
        names = [word.text for word in call.argv]
        wrapped = names[:1] in (["builtin"], ["command"], ["time"], ["eval"])
        if not {"cd", "pushd", "popd"} & set(names if wrapped else names[:1]):
            return
        target = names[1] if len(names) == 2 and names[0] == "cd" else None
        found: set[Path | None] = {None}
        if target and not target.startswith("-") and not call.argv[1].wildcards:
            paths = [folder / target for folder in self._here if folder]
            # Bash drops `link/..` before it looks at the disk, and falls back on the disk's answer.
            found = {each for path in paths for each in self._disk.spellings(path)}
            found |= self._here & {None}
        if len(self._visited | found) > _MOST_FOLDERS:
            found = {None}
        self._visited |= found
        self._here = frozenset(found) if certain else self._here | found

    def _text(self, node: "Node") -> str:
        return self._source[node.start_byte : node.end_byte].decode()
