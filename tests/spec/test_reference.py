import re
import runpy
from pathlib import Path

from greenroom.agents.spec_files import load_files

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs" / "reference" / "spec.md").read_text()


def test_the_reference_matches_the_schema():
    generate = runpy.run_path(str(ROOT / "scripts" / "spec_reference.py"))["page"]
    assert generate() == PAGE, "Run: python scripts/spec_reference.py"


def test_its_example_is_valid(tmp_path):
    (tmp_path / "example.yaml").write_text(re.findall(r"(?s)```yaml\n(.*?)```", PAGE)[0])
    loaded = load_files([tmp_path])
    assert (len(loaded.content.agents), loaded.warnings) == (1, [])
