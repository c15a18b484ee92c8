"""`greenroom runs to-test`."""

import shlex
from pathlib import Path
from typing import Any

import click

from greenroom.cli.answers import Answer, with_server
from greenroom.cli.client import Client
from greenroom.errors import GreenroomError
from greenroom.text import printable


@click.command("to-test")
@click.argument("id")
@click.option(
    "--file",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The agent's file. By default, it is looked for under the current folder.",
)
@click.option("--dataset", metavar="FILE|NAME", help="Add the case to this dataset of the agent.")
@click.option("--name", help="The case's name.")
@click.option("--expect-contains", metavar="TEXT", help="The answer must contain this.")
@click.option("--expect-not-contains", metavar="TEXT", help="The answer must not contain this.")
@click.option(
    "--expect-regex", metavar="REGEX", help="The answer must match this regular expression."
)
@click.option(
    "--expect-calls", multiple=True, metavar="TOOL", help="The agent must call this tool."
)
@click.option(
    "--expect-no-calls", multiple=True, metavar="TOOL", help="The agent must not call this tool."
)
@click.option(
    "--judge", metavar="RUBRIC", help="A model checks that this sentence is true of the answer."
)
@click.option("--dry-run", is_flag=True, help="Print the case, and write nothing.")
@with_server
async def to_test(
    client: Client, id: str, file: Path | None, dataset: str | None, dry_run: bool, **given: Any
) -> Answer:
    """Add a run to its agent's file as a test case.

    Personal data in it is masked. If you give no check, the case gets the checks of the monitors
    that the run failed, or else a check that is made from the user's feedback.

    If someone saved the run as a case in the console, that case is written as they saved it.
    """
    from greenroom.agents.yaml_text import write_yaml
    from greenroom.local.testing.case_files import AgentFile, Repeated

    for field in (field for field, value in given.items() if value == ""):
        raise click.UsageError(
            f"--{field.replace('_', '-')} is empty. Fill it in, or leave it out."
        )
    body = {field: value for field, value in given.items() if value}
    made = await client.request("POST", "runs", id, "case", "draft", body=body)
    slug, case = made["agent"], made["case"]
    data = {"agent": slug, "case": case, "file": None, "warnings": made["warnings"]}
    text = write_yaml([case]).removesuffix("\n")
    if dry_run:
        return Answer(data, text)
    try:
        own = AgentFile.at(file, slug) if file else AgentFile.find(slug, Path())
        written = await own.save(case, dataset)
    except Repeated:
        raise
    except GreenroomError as error:
        warning = f"{error}\nNothing was written. Here is the case, to add by hand under `tests`:"
        click.echo(f"Error: {printable(warning)}", err=True)
        return Answer(data | {"detail": str(error)}, text, failed=True)
    commands = (["greenroom", "apply", str(own.path)], ["greenroom", "test", slug])
    said = f"Added this case to {written}. Read it before you commit it.\n\n{text}\n\n"
    then = f"Run it with: {' && '.join(map(shlex.join, commands))}"
    return Answer(data | {"file": str(written)}, said + then)
