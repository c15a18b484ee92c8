"""A definition's monitors, from its file through the commands to their rates."""

import re
import shlex

import yaml

from tests.support.quality import answered, counts, feedback
from tests.support.work import Echo

DEFINITION = """\
---
description: Echoes.
model: main
sandbox: false
monitors:
  - name: it's calm
    expect_not_contains: {word}
---
Repeat.
"""


def test_monitors_go_from_a_definition_to_their_rates(greenroom, platform, model_server, tmp_path):
    def printed(*words):
        done = greenroom(*words, env=platform.env)
        assert done.status == 0, done.stderr
        return done.stdout

    Echo(model_server)
    platform.connect(model_server)
    file = tmp_path / "faq.md"
    for word in ("rude", "angry"):
        file.write_text(DEFINITION.format(word=word))
        printed("apply", file)
    assert "1 monitor for production" in printed("validate", file)
    assert re.search(r"\n\+ +expect_not_contains: angry", printed("diff", "faq"))
    [exported] = yaml.safe_load(printed("export"))["agents"]
    assert exported["spec"]["monitors"] == [{"name": "it's calm", "expect_not_contains": "angry"}]
    assert "Production has no monitors" in printed("monitors", "faq")

    platform.promote("faq")
    runs = [answered(platform, said=said) for said in ("angry", "fine", "fine", "fine")]
    feedback(platform, runs[1], 0)
    counts(platform)
    lines = printed("monitors", "faq").splitlines()
    assert lines[2:5] == [
        "it's calm (every run)",
        "  VERSION  RATE  95% INTERVAL    PASSED  FAILED  NO VERDICT",
        "  v2       75%   30.1% to 95.4%  3       1       0",
    ]
    assert lines[-2].split() == ["v2", "0%", "0%", "to", "79.3%", "0", "1"]
    hints = [shlex.split(line.partition("greenroom")[2]) for line in lines if "greenroom" in line]
    listings = [printed(*hint) for hint in hints]
    assert [[run for run in runs if run in each] for each in listings] == [runs[:1], runs[1:2]]
    assert lines[0].split()[-2] in printed("monitors", "faq", "--daily").splitlines()[4]
