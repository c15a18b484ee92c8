import asyncio
import json
from collections.abc import AsyncIterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from greenroom.amounts import money
from greenroom.cli.flags.identity import identity_provider
from greenroom.cli.flags.project import output_option, workspace_option
from greenroom.errors import GreenroomError
from greenroom.text import printable

if TYPE_CHECKING:
    from greenroom.local.inspection.health import HealthCheck
    from greenroom.models.usage import Usage

_COLORS = {"ok": "green", "warning": "yellow", "error": "red", "skipped": None}
_LACKS_A_FEATURE = 3


@click.command()
@click.option("--live", is_flag=True, help="Also try the model, with up to 8 small, paid calls.")
@click.option(
    "-m", "--model", metavar="CONNECTION/MODEL", help="Check this model, and not the default one."
)
@output_option
@workspace_option
def command(live: bool, model: str | None, output: str, workspace: Path) -> None:
    """Check git, the model, the project, the sandbox and any identity provider.

    The exit status is 1 if there is an error. With --live, it is 3 if the model works but lacks a
    feature.
    """
    from greenroom.local.inspection.checkup import check_up
    from greenroom.local.inspection.live_checks import TOPICS

    coming = check_up(workspace, model, live=live), _check_sign_in()
    findings = asyncio.run(_gather(*coming, show=output == "text"))
    if output == "json":
        click.echo(json.dumps({"checks": [asdict(finding) for finding in findings]}, indent=2))
    if any(finding.status == "error" for finding in findings):
        raise SystemExit(1)
    if any(finding.status == "warning" and finding.topic in TOPICS for finding in findings):
        raise SystemExit(_LACKS_A_FEATURE)


async def _check_sign_in() -> "AsyncIterator[HealthCheck]":
    """Asks the identity provider that a server would use in this environment, if there is one."""
    from greenroom.local.inspection.health import HealthCheck

    try:
        if provider := identity_provider({}):
            from greenroom.platform.identity import oidc

            await oidc.check(provider)
            yield HealthCheck("sign-in", "ok", f"{provider.issuer} gives its metadata and its keys")
    except GreenroomError as error:
        yield HealthCheck("sign-in", "error", str(error))


async def _gather(*coming: "AsyncIterator[HealthCheck]", show: bool) -> "list[HealthCheck]":
    findings = []
    for checks in coming:
        async for finding in checks:
            findings.append(finding)
            if show:
                _show(finding)
    return findings


def _show(finding: "HealthCheck") -> None:
    status = click.style(f"{finding.status:8}", fg=_COLORS[finding.status])
    first, *more = printable(finding.summary).split("\n")
    click.echo(f"{status} {finding.topic:10} {first}")
    for line in more:
        click.echo(f"{'':20}{line}")
    for detail in (*([_spent(finding.usage)] if finding.usage else []), *finding.details):
        click.echo(f"{'':22}{printable(detail)}")


def _spent(usage: "Usage") -> str:
    # These calls can cost less than the hundredth of a cent that other reports round to.
    cost = money(usage.cost_usd, unknown="price unknown")
    return f"{usage.input_tokens:,} tokens in, {usage.output_tokens:,} out, {cost}"
