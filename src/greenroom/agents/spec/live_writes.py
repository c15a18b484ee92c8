"""Finds what a test could change in production: the tools and servers with no stage address."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.dataset import Dataset
from greenroom.agents.spec.tools import HttpTool


class LiveWrite(NamedTuple):
    """An HTTP tool that is not a GET, and that some case would call at production's address."""

    tool: HttpTool
    refused: bool  # by `live_writes: false`

    def __str__(self) -> str:
        what = f"{self.tool.name}, a {self.tool.method} to production's address"
        if self.refused:
            return f"A case that calls {what}, is an error. Give it a `stub` or a `stage.url`."
        fix = "Give it a `stub` or a `stage.url`, or set `live_writes: false`."
        return f"Tests can call {what}. {fix}"


def live_writes(
    bundle: Bundle, author: Bundle | None = None, cases: Sequence[Case] = ()
) -> list[LiveWrite]:
    """Lists them for a run of `author`'s cases, by default its own. Subagents' are included.

    `cases` are those that run, with each row of a dataset. Without them, its entry stands for all.
    """
    author = author or bundle
    refusing = refusing_agents(bundle, author)
    writes = [
        LiveWrite(tool, each.slug in refusing)
        for each in bundle.walk()
        for tool in unstaged_writers(each)
        if tool.name not in own_stubs(each, bundle, author)
    ]
    cases = cases or author.spec.tests
    stubbed = {write.tool.name for write in writes if cases}
    for case in cases:
        if not (stubbed := {name for name in stubbed if _always_answers(case, name)}):
            break
    return [write for write in writes if write.tool.name not in stubbed]


def unstaged_writers(bundle: Bundle) -> Iterator[HttpTool]:
    """Yields the agent's HTTP tools that are not a GET, and have one address everywhere."""
    for staged, live in zip(bundle.http_tools("stage"), bundle.http_tools("prod"), strict=True):
        if live.method != "GET" and staged.url == live.url:
            yield live


def unstaged_servers(bundle: Bundle) -> Iterator[str]:
    """Names the agent's MCP servers that have one address everywhere."""
    for staged, live in zip(bundle.mcp_servers("stage"), bundle.mcp_servers("prod"), strict=True):
        if staged.url == live.url:
            yield live.name


def refusing_agents(bundle: Bundle, author: Bundle) -> set[str]:
    """Names the agents that `live_writes: false` binds: each that sets it, and all below it."""
    if not author.spec.live_writes:
        return {each.slug for each in bundle.walk()}
    setting = (each for each in bundle.walk() if not each.spec.live_writes)
    return {below.slug for each in setting for below in each.walk()}


def own_stubs(agent: Bundle, bundle: Bundle, author: Bundle) -> dict[str, Any]:
    """Returns the `stub` of each tool of `agent`, which is `bundle` or one of its subagents.

    The author's come first, so that both sides of a comparison get the same results.
    """
    same = (each for each in author.walk() if each.slug == agent.slug)
    counterpart = author if agent.slug == bundle.slug else next(same, agent)
    return {
        tool.name: tool.stub
        for each in (agent, counterpart)
        for tool in (*each.spec.tools, *each.http_tools("stage"))
        if tool.stub is not None
    }


def _always_answers(case: Case, tool: str) -> bool:
    rules = [] if isinstance(case, Dataset) else case.stub_rules  # A row may replace its rules.
    return tool in case.stubs or any(rule.tool == tool and not rule.when for rule in rules)
