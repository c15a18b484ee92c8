"""What is masked, and what is left alone."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenroom.errors import GreenroomError
from greenroom.runtime.dlp import detectors
from greenroom.runtime.dlp.masks import Masks
from greenroom.runtime.dlp.rules import Dlp, DlpRules

FULL_WIDTH = "".join(chr(ord(digit) + 0xFEE0) for digit in "52998224725")
SPELLINGS = [
    ("CPF", "529.982.247-25", "52998224725", "529 982 247 25", "529982247-25", FULL_WIDTH),
    ("CPF", "529.982.247-25", "529.982.247\u201125", "529.982.\u200b247-25"),
    ("CNPJ", "11.222.333/0001-81", "11222333000181", r"11.222.333\/0001-81"),
    ("CNPJ", "12.ABC.345/01DE-35", "12ABC34501DE35", "12.abc.345/01de-35"),
    ("CARD", "4111 1111 1111 1111", "4111-1111-1111-1111", "4111\xa01111\xa01111\xa01111"),
    ("CARD", "3782 822463 10005", "378282246310005"),
    ("IBAN", "GB82 WEST 1234 5698 7654 32", "gb82west12345698765432"),
    ("IBAN", "BE68 5390 0754 7034", "BE68539007547034"),
    ("EMAIL", "ana.o'neil+x@mail.example.com", "Ana.O'Neil+x@Mail.Example.COM"),
    ("EMAIL", "josé@exämple.com.br", "josé%40exämple.com.br", r"josé\u0040exämple.com.br"),
    ("PHONE", "+55 11 91234-5678", "+5511912345678", "+55 (11) 91234 5678"),
    ("PHONE", "+1 555 123 4567", "+1 (555) 123-4567", r"\u002B15551234567"),
]
SETTINGS = ["{}", "It is {}.", "({}), then", '"a\\n{}\\n"', "a,1,{},2", "请联系{}谢谢", "'{}' é"]


def masks(key=b"key", **rules):
    return Masks(Dlp(DlpRules(**rules), key))


@pytest.mark.parametrize("row", SPELLINGS, ids=lambda row: row[1])
def test_every_spelling_of_a_value_gets_one_mask_in_any_setting(row):
    label, *spellings = row
    mask = masks().hide(spellings[0])
    assert re.fullmatch(rf"\[{label}_[0-9a-f]{{8}}\]", mask)
    assert masks(b"another key").hide(spellings[0]) != mask
    for written in spellings:
        for setting in SETTINGS:
            run = masks()
            assert run.hide(setting.format(written)) == setting.format(mask)
            assert run.restore(mask) == written


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("4111 1111 1111 1111 12/27", "* 12/27"),
        ("4111111111111111 5555555555554444", "* *"),
        ("cpf52998224725", "cpf*"),
        ("BE68 5390 0754 7034 is mine", "* is mine"),
        ("+55 11 91234-5678 2 times", "* 2 times"),
        ("52998224725@example.com", "*"),
        ("+5511912345678,+442079460958", "*,*"),
    ],
)
def test_values_beside_others(text, left):
    assert re.sub(r"\[\w+\]", "*", masks().hide(text)) == left


@pytest.mark.parametrize(
    "text",
    [
        "529.982.247-26, 11.222.333/0001-82, 4111 1111 1111 1112, GB83 WEST 1234 5698 7654 32",
        "111.111.111-11 and 0000 0000 0000 0000",
        "2026-12-25T19:51:33+03:00, 1798228293004, 192.168.100.200, R$ 1.234.567,89",
        "0.4111111111111111 and 2+4912345678 and +1000000",
        "react@18.2.0, logo@2x.png, @ana, root@localhost",
        "a52998224725bcdef0123456789abcdef0123456 123e4567-e89b-42d3-a456-52998224725f",
        "(11) 91234-5678 needs a region",
        "[CPF_0123abcd] \\u0041 %20 \u200b\xa0 ✓",
    ],
)
def test_lookalikes_pass_unchanged(text):
    assert masks().hide(text) == text


@given(st.text(st.characters(exclude_categories=["Nd"], exclude_characters="@\uff20")))
def test_text_with_no_sensitive_value_passes_unchanged(text):
    assert masks().hide(text) == text


def test_the_admin_narrows_the_kinds_and_adds_regions_and_patterns():
    run = masks(mask=["PHONE"], phone_regions=["br"], patterns={"staff-id": r"EMP-\d{4}"})
    hidden = run.hide("529.982.247-26 ana@example.com (11) 91234-5678 EMP-0042")
    phone = re.escape(run.hide("+5511912345678"))
    assert re.fullmatch(rf"529.982.247-26 ana@example.com {phone} \[STAFF_ID_\w{{8}}\]", hidden)


def test_two_values_whose_hashes_collide_each_come_back():
    seen = {}
    one = masks(mask=[], patterns={"n": r"\d+"})
    for number in map(str, range(10**6)):
        one._normalised.clear()
        if (first := seen.setdefault(one._mask("N", number), number)) != number:
            break
    run, text = masks(mask=[], patterns={"n": r"\d+"}), f"{first} {number}"
    assert first != number and run.restore(run.hide(text)) == text


def test_a_pattern_that_runs_away_lets_nothing_through(monkeypatch):
    monkeypatch.setattr(detectors, "PATTERN_TIMEOUT_S", 0.05)
    with pytest.raises(GreenroomError, match="'slow' did not finish"):
        masks(patterns={"slow": "(a|aa)+$"}).hide("a" * 45 + "!")
