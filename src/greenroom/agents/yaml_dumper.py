"""How text is written as YAML: each line of it on a line, so that it reads and diffs well."""

import json
import re
from typing import Any

import yaml

# What a reader of YAML refuses, or takes for a line break or a byte order mark.
_UNWRITABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff\ufeff\ufffe\uffff]")


class Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        style = "|" if "\n" in text else None
        if _UNWRITABLE.search(text) or re.fullmatch(r"[-+]?\d[\d.eE+-]*", text):
            style = '"'
        elif text.lower() in ("true", "false", ".nan", ".inf", "-.inf", "+.inf"):
            style = "'"
        return self.represent_scalar("tag:yaml.org,2002:str", text, style)

    def analyze_scalar(self, scalar: str) -> Any:
        """Allows a block with tabs or trailing spaces, as YAML does and PyYAML does not."""
        analysis = super().analyze_scalar(scalar)
        analysis.allow_block = True
        return analysis

    def determine_block_hints(self, text: str) -> Any:
        """Gives the indentation before a leading tab too, which libyaml would take for it."""
        return super().determine_block_hints(re.sub("^\t", " ", text))

    def write_literal(self, text: str) -> None:
        super().write_literal(text)
        self.open_ended = False  # No `...` follows empty lines, so a key can be added below them.

    def write_double_quoted(self, text: str, split: bool = True) -> None:
        """Keeps the lines of a text that no block can hold, such as one with `\\r\\n`."""
        first, *others = re.findall(".*\n|.+", text) or [""]
        if not (split and others):
            return super().write_double_quoted(text, split)
        self.write_indicator(f'"{_escaped(first)}', True)
        for line in others:
            self.write_indicator("\\", False)
            self.write_indent()
            self.write_indicator(re.sub("^ ", r"\\ ", _escaped(line)), False)
        return self.write_indicator('"', False)


def _escaped(line: str) -> str:
    as_json = json.dumps(line, ensure_ascii=False)[1:-1]
    return _UNWRITABLE.sub(lambda found: f"\\u{ord(found[0]):04X}", as_json)


Dumper.add_representer(str, Dumper.represent_text)
