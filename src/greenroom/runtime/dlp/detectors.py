"""Finds each kind of personal data in plain text. Every repeat is bounded, so scans are linear."""

from collections.abc import Callable, Iterator
from functools import cache
from string import ascii_uppercase
from typing import NamedTuple

import phonenumbers
import regex
from stdnum import iban, luhn, numdb
from stdnum.br import cnpj, cpf

from greenroom.errors import GreenroomError
from greenroom.threads import end_if_stopped

PATTERN_TIMEOUT_S = 2.0
_PIECE, _OVERLAP = 10_000, 500  # characters


class Found(NamedTuple):
    start: int
    end: int
    value: str  # normalised: every spelling of one value gives the same


Detector = Callable[[str], Iterator[Found]]

# In quoted text, the letter of `\n` is no part of the word that follows it.
_WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt]))"
_NOT_ALPHANUMERIC = regex.compile(r"[^A-Za-z0-9]")
_GROUP = regex.compile(r"[A-Za-z0-9]+")
_FRACTION = regex.compile(r"(?<=\d\.)\d+(?!\.?\d)")
_HEX_ID = regex.compile(
    r"(?i)\b(?:(?=\d{0,127}[a-f])[\da-f]{20,128}|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})\b"
)


def _compact(text: str) -> str:
    return _NOT_ALPHANUMERIC.sub("", text).upper()


def _numbers(is_valid: Callable[[str], bool], *shapes: str) -> Detector:
    """Makes a detector for numbers of these shapes.

    Each shape is tried at each place, since a number may stand right beside another.
    """
    patterns = [regex.compile(rf"(?<!\d){shape}(?!\d)", regex.ASCII) for shape in shapes]

    def find(text: str) -> Iterator[Found]:
        for pattern in patterns:
            for match in pattern.finditer(text, overlapped=True):
                end_if_stopped()
                value = _compact(match[0])
                if len(set(value)) > 1 and is_valid(value) and not _by_chance(text, *match.span()):
                    yield Found(*match.span(), value)

    return find


def _by_chance(text: str, start: int, end: int) -> bool:
    """Whether these digits are a fraction's, a hash's or a UUID's, which often pass a check."""
    if (fraction := _FRACTION.match(text, start)) and fraction.end() == end:
        return True
    ids = _HEX_ID.finditer(text, max(0, start - 128), end + 128)
    return any(id.start() <= start and end <= id.end() for id in ids)


def _is_card(digits: str) -> bool:
    # No network's numbers start as times do: 17…, 2026….
    return "22" <= digits[:2] <= "89" and bool(luhn.is_valid(digits))


def _beginnings(match: regex.Match[str]) -> list[str]:
    """The match up to the end of each of its groups of characters, longest first."""
    return [match[0][: group.end()] for group in _GROUP.finditer(match[0])][::-1]


_IBAN = regex.compile(_WORD_START + r"[A-Za-z]{2}[0-9]{2}(?:[ -]?[A-Za-z0-9]){11,31}")
_AS_DIGITS = {ord(letter): str(int(letter, 36)) for letter in ascii_uppercase}


def _ibans(text: str) -> Iterator[Found]:
    for match in _IBAN.finditer(text, overlapped=True):
        end_if_stopped()
        shape = _iban_shape(match[0][:2].upper())
        if not (shape and (whole := shape.match(match[0]))):
            continue
        value = whole[0].replace(" ", "").replace("-", "").upper()
        checks_out = int((value[4:] + value[:4]).translate(_AS_DIGITS)) % 97 == 1  # quick
        if checks_out and iban.is_valid(value, check_country=False):
            yield Found(match.start(), match.start() + whole.end(), value)


@cache
def _iban_shape(country: str) -> regex.Pattern[str] | None:
    """Returns the pattern of a country's IBANs, if it has any.

    A country's IBANs have one length, so each place in a text needs one check at most.
    """
    fields = numdb.get("iban").info(country)[0][1].get("bban", "")
    length = sum(map(int, regex.findall(r"\d+", fields)))
    return regex.compile(rf".{{4}}(?:[ -]?\w){{{length}}}\b") if length else None


# Latin comes first, since some scripts leave no space between an address and the next word.
_LATIN = r"(?:(?!(?<=\\)[nrt])[\p{Latin}\p{M}\d_])"
_EMAIL = regex.compile(
    rf"@(?<=({_LATIN}(?:{_LATIN}|[.+'-]){{0,63}}|[\w.+-]{{1,64}})@)(?!\dx\.)"
    r"(?:[\w-]{1,63}+\.){1,8}(?:xn--[a-z\d-]{1,59}|[A-Za-z]{2,24}|\p{L}{2,24})"
)


def _emails(text: str) -> Iterator[Found]:
    for match in _EMAIL.finditer(text):
        yield Found(match.start(1), match.end(), (match[1] + match[0]).casefold())


_INTERNATIONAL = regex.compile(r"\+(?<!\d\+) ?\(?[1-9](?:[ ().-]{0,3}[0-9]){7,17}")


def _international_phones(text: str) -> Iterator[Found]:
    """Finds phone numbers that start with a country's prefix.

    The prefix says that it is a phone number, so the right length is enough.
    """
    for match in _INTERNATIONAL.finditer(text):
        end_if_stopped()
        fitting = [(n, len(written)) for written in _beginnings(match) if (n := _phone(written))]
        if fitting:
            number, length = max(fitting, key=lambda each: phonenumbers.is_valid_number(each[0]))
            yield Found(match.start(), match.start() + length, _e164(number))


def _phone(written: str) -> phonenumbers.PhoneNumber | None:
    try:
        number = phonenumbers.parse(written)
    except phonenumbers.NumberParseException:
        return None
    verdict = phonenumbers.is_possible_number_with_reason(number)
    fits = verdict == phonenumbers.ValidationResult.IS_POSSIBLE and len(_compact(written)) >= 8
    return number if fits else None


def _e164(number: phonenumbers.PhoneNumber) -> str:
    return phonenumbers.format_number(number, phonenumbers.PhoneNumberFormat.E164)


def national_phones(region: str) -> Detector:
    def find(text: str) -> Iterator[Found]:
        for start in range(0, len(text), _PIECE):  # The matcher cannot be stopped within one.
            end_if_stopped()
            begin = max(0, start - _OVERLAP)
            piece = text[begin : start + _PIECE + _OVERLAP]
            # By default it gives up after so many near misses, and would let the rest pass.
            for match in phonenumbers.PhoneNumberMatcher(piece, region, max_tries=len(piece)):
                if start <= begin + match.start < start + _PIECE:
                    yield Found(begin + match.start, begin + match.end, _e164(match.number))

    return find


def own_pattern(name: str, pattern: str) -> Detector:
    def find(text: str) -> Iterator[Found]:
        end_if_stopped()
        try:
            matches = list(
                regex.finditer(pattern, text, timeout=PATTERN_TIMEOUT_S, concurrent=True)
            )
        except (TimeoutError, regex.error):
            raise GreenroomError(
                f"The DLP pattern '{name}' did not finish on this text, so nothing was sent. "
                "An admin must simplify it."
            ) from None
        return (Found(*match.span(), match[0]) for match in matches if match[0])

    return find


BUILT_IN: dict[str, Detector] = {
    "cpf": _numbers(cpf.is_valid, r"\d{3}[. -]?\d{3}[. -]?\d{3}(?: - |[./ -])?\d\d"),
    "cnpj": _numbers(
        cnpj.is_valid,
        r"\d\d[. ]?\d{3}[. ]?\d{3}[./ -]?\d{4}(?: - |[. -])?\d\d",
        # Those issued since July 2026 may have letters.
        _WORD_START + r"[\dA-Z]{12}-?\d\d(?![A-Za-z])",
        r"(?i:[\dA-Z]{2}\.[\dA-Z]{3}\.[\dA-Z]{3}/[\dA-Z]{4}-\d\d)",
    ),
    "card": _numbers(
        _is_card,
        r"\d{13,19}",
        r"\d{4}(?:[\s.-]{0,3}\d{4}){3}",
        r"\d{4}(?:[ .-]\d{4}){3}[ .-]\d{3}",
        r"\d{4}(?:[ .-]\d{4}){2}[ .-]\d{1,3}",
        r"\d{4}[ .-]\d{6}[ .-]\d{4,5}",
    ),
    "iban": _ibans,
    "email": _emails,
    "phone": _international_phones,
}
