"""What a reader copies must name a model that its provider still serves."""

import re
from datetime import date
from pathlib import Path

from pydantic_ai.providers import _model_deprecations as notices

ROOT = Path(__file__).parents[2]
SHOWN = ("README.md", "docs/**/*.md", "examples/**/*", "src/**/*.py", "src/**/*.html")
RETIREMENTS = {
    name: notice.retirement_date
    for table in (
        notices.ANTHROPIC_MODEL_DEPRECATIONS,
        notices.OPENAI_MODEL_DEPRECATIONS,
        notices.GOOGLE_CLOUD_MODEL_DEPRECATIONS,
        notices.GEMINI_API_MODEL_DEPRECATIONS,
    )
    for name, notice in table.items()
    if notice.retirement_date
}


def retired_in(text, today):
    """A cloud writes a date after `@`, and a version after the name."""
    names = re.findall(r"\b(?:claude-|gpt-|gemini-|o\d\b)(?:[\w.-]*\w)?", text.replace("@", "-"))
    plain = (re.sub(r"-v\d$", "", name) for name in names)
    return [name for name in plain if RETIREMENTS.get(name, date.max) <= today]


def test_a_retired_model_is_found_in_each_spelling_from_its_last_day():
    text = """model: anthropic/claude-sonnet-4-5. {model: gpt-5-mini} openai/o3 gpt-6.1-sol
    us.anthropic.claude-sonnet-4-5-20250929-v1:0 vertex/claude-sonnet-4-5@20250929"""
    dated = "claude-sonnet-4-5-20250929"
    found = retired_in(text, date(2026, 12, 11))
    assert found == ["claude-sonnet-4-5", "gpt-5-mini", "o3", dated, dated]
    assert retired_in(text, date(2026, 11, 29)) == []


def test_the_manual_the_examples_and_the_help_name_no_retired_model():
    files = [file for pattern in SHOWN for file in ROOT.glob(pattern) if file.is_file()]
    assert ROOT / "docs" / "reference" / "models.md" in files
    found = {
        str(file.relative_to(ROOT)): names
        for file in files
        if (names := retired_in(file.read_text(errors="ignore"), date.today()))
    }
    assert found == {}
