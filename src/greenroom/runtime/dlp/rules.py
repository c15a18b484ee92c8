"""What the company masks."""

import re
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from greenroom.agents.problems import did_you_mean
from greenroom.agents.spec.fields import PartFaults, Section, check_regex, checks_in_full

KINDS = ("cpf", "cnpj", "card", "iban", "email", "phone")


def _pattern(text: str) -> str:
    if not checks_in_full():
        return text
    import regex  # slow to import

    from greenroom.regexes import has_huge_repeats

    if has_huge_repeats(check_regex(text)):
        raise ValueError("has too large repeat counts. Use * or +.")
    try:
        if regex.fullmatch(text, "", timeout=0.5):
            raise ValueError("matches the empty text. Make it need a character, as with + for *.")
    except (TimeoutError, regex.error):
        raise ValueError("cannot be applied even to an empty text. Simplify it.") from None
    return text


def _region(text: str) -> str:
    from phonenumbers import SUPPORTED_REGIONS  # slow to import

    if (code := text.strip().upper()) not in SUPPORTED_REGIONS:
        raise ValueError("must be a country's two-letter code, such as BR, US or GB.")
    return code


class DlpRules(Section):
    """What is masked for remote agents that have `dlp: company`."""

    mask: list[Annotated[str, AfterValidator(str.lower)]] = Field(
        default_factory=lambda: list(KINDS), max_length=100
    )
    """Which of cpf, cnpj, card, iban, email and phone are masked. By default, all."""
    patterns: dict[str, Annotated[str, Field(max_length=1000), AfterValidator(_pattern)]] = Field(
        default_factory=dict, max_length=50
    )
    """The company's own regexes, by the name that their masks carry. Each is always on."""
    phone_regions: list[Annotated[str, AfterValidator(_region)]] = Field(
        default_factory=list, max_length=10
    )
    """Countries whose phone numbers are masked also when they have no `+` prefix."""

    @model_validator(mode="after")
    def _names_are_known(self) -> Self:
        known = [*KINDS, *map(str.lower, self.patterns)]
        choices = f" Choose from {', '.join(KINDS)}."
        faults = [
            ("mask", f"has no kind '{name[:80]}'.{did_you_mean(name, known) or choices}")
            for name in self.mask
            if name not in known
        ]
        faults += [
            ("patterns", f"'{name[:80]}' must be up to 32 ASCII letters, digits, '_' and '-'.")
            for name in self.patterns
            if not re.fullmatch(r"[A-Za-z0-9_-]{1,32}", name)
        ]
        if faults:
            raise PartFaults(faults)
        return self


@dataclass(frozen=True, slots=True)
class Dlp:
    rules: DlpRules
    key: bytes = field(repr=False)  # of the hash in each mask


# Asked at each run, so a change of the rules takes effect at once.
DlpSource = Callable[[], Awaitable[Dlp]]

_PROCESS_KEY = secrets.token_bytes(32)


async def default_dlp() -> Dlp:
    """Returns the rules for use with no server, which mask every kind."""
    return Dlp(DlpRules(), _PROCESS_KEY)
