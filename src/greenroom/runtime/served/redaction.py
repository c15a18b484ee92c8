"""Masks credentials that people paste into messages, or that tools return."""

import re

MASK = "[REDACTED]"

# Each starts at the edge of a word and has bounded or possessive repeats, so a scan is linear.
_TOKENS = re.compile(
    r"-----BEGIN [A-Z ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
    r"(?:[^-]++|-(?!----))*+(?:-----END [A-Z ]{0,40}-----)?"
    r"|(?<![\w-])(?:"
    r"(?:sk|rk|pk)[-_](?=[\w-]{0,60}\d)[\w-]{16,}+"
    r"|(?:gh[pousr]_|github_pat_|glpat-|npm_|hf_|pypi-|xox[abeprs]-|AIza)[\w-]{20,}+"
    r"|gr_[\w-]{43}"
    r"|(?:AKIA|ASIA)[0-9A-Z]{16}\b"
    r"|eyJ[\w-]{8,}+\.[\w-]{8,}+\.[\w-]*+"
    r")",
    re.ASCII,
)
# The first group stays, so that the model can still tell what was there.
_LABELLED = re.compile(
    r"(\b(?:Bearer|Basic) )(?=[\w.~+/-]{0,200}[\d=])[\w.~+/-]{12,}+=*"
    r"|(://[^\s:/@]{0,100}:)[^\s/@]{1,200}(?=@)"
    r"""|((?i:password|passwd|secret|token|(?:api|access|private|secret)[_-]?key)"""
    r"""["']?[ \t]{0,4}[:=][ \t]{0,4})"""
    r"""(?:(")[^"\n]{4,500}(?=")|(')[^'\n]{4,500}(?=')|(?![$\[{<=])[^\s"',;&()]{6,}+(?!\())"""
)


def redact(text: str) -> str:
    text = _TOKENS.sub(MASK, text)
    return _LABELLED.sub(lambda found: "".join(filter(None, found.groups())) + MASK, text)
