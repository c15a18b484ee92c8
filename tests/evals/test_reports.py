"""The table in the terminal and the summary in markdown, for reports of any size."""

import io

import pytest
from markdown_it import MarkdownIt
from rich.console import Console

from greenroom.cli.testing.markdown import MOST_BYTES, summary_of
from greenroom.cli.testing.output import ReportOptions
from greenroom.cli.testing.table import show
from greenroom.errors import ConfigError
from greenroom.evals.results import CaseResult, Check, DatasetRate, SinceProduction, Trial
from greenroom.evals.spool import Spool, SpooledReport
from greenroom.evals.tally import Tally


def result(name, status="passed", detail="It answered.", answer="", turn=None, **fields):
    check = Check(kind="contains", status=status, detail=detail, turn=turn)
    trial = Trial(status=status, detail=detail, answer=answer, checks=[check])
    return CaseResult(
        agent="desk", name=name, status=status, detail=detail, trials=[trial], **fields
    )


def report_of(results, datasets=(), **more):
    spool, tally = Spool(), Tally()
    tally.expect("desk", len(results), datasets)
    for place, each in enumerate(results):
        spool.put(place, each)
        tally.add(each)
    return SpooledReport(**dict(tally.summary(**more)), results=spool)


def test_a_large_run_leads_with_what_failed_and_changed():
    rows = [result(f"row {number}", dataset="cases.csv") for number in range(1900)]
    rows += [result(f"bad {n}", "failed", "No 180.", dataset="cases.csv") for n in range(100)]
    rows += [result("added", change="new")]
    rows += [result("refund", "failed", "Turn 2: It refunded.", turn=2, change="newly_failing")]
    rate = DatasetRate(agent="desk", name="cases.csv", cases=2000, min_pass_rate=0.99, may_fail=20)
    since = SinceProduction(
        agent="desk", version=3, bundle="", run=None, counts={"newly_failing": 1}, removed=["old"]
    )
    report = report_of(rows, [rate], since_production=[since])
    show(report, Console(file=(screen := io.StringIO())), verbose=False)
    shown, summary = screen.getvalue(), summary_of(report)
    assert shown.startswith("FAIL refund\n") and len(shown.splitlines()) < 80
    assert "row 1" not in shown and "refund (turn 2, newly failing)" in shown
    for text in (shown, summary):
        assert "97 more cases had the same reason." in text
        assert "production (v3): 1 newly failing" in text
        assert "1,900 of 2,000 passed (95%), and 99% must" in text
    assert summary.index("`refund`") < summary.index("`bad 0`") < summary.index("`added` (new)")


def test_in_a_summary_text_stays_text_and_the_size_is_bounded():
    odd = "`` @team <b>x</b> [a](https://a.example)\n````\n# ![i](https://a.example/i) `"
    rows = [result(odd + str(n), "failed", f"{n} {odd}{'語' * 3000}", odd) for n in range(60)]
    summary = summary_of(report_of(rows, warnings=[f"{n}{'語' * 300}{odd}" for n in range(90)]))
    assert len(summary.encode()) <= MOST_BYTES and "The rest is left out" in summary
    blocks = MarkdownIt().parse(summary)
    inline = [child for block in blocks for child in block.children or ()]
    assert not {each.type for each in blocks + inline} & {"html_inline", "link_open", "image"}
    assert not [each for each in inline if each.type == "text" and "@team" in each.content]


def test_a_summary_tells_of_a_refusal_and_never_overwrites_an_agent(repo):
    agent = repo.agent("desk")
    with (
        pytest.raises(ConfigError, match="would overwrite"),
        ReportOptions(markdown=agent).running(),
    ):
        pass
    assert agent.read_text().startswith("---")
    with pytest.raises(ConfigError), ReportOptions(markdown=repo.path / "summary.md").running():
        raise ConfigError("The file is empty.")
    assert "The file is empty." in repo.read("summary.md")
