from pathlib import Path

import click

from greenroom.cli.answers import Answer, with_server
from greenroom.cli.client import Client
from greenroom.text import counted


@click.command()
@click.argument("slugs", nargs=-1)
@click.option(
    "-o",
    "--output",
    metavar="FOLDER",
    type=click.Path(path_type=Path),
    help="Write it into a new folder, with the files that the agents name.",
)
@with_server
async def command(client: Client, slugs: tuple[str, ...], output: Path | None) -> Answer:
    """Print the server's agents as a file that `greenroom apply` can read.

    The file includes the skills and other entries that the agents use. Without a SLUG, it has every
    agent.
    """
    from greenroom.agents.spec.entries import ApplyFile
    from greenroom.agents.spec.paths import path_fields
    from greenroom.agents.yaml_text import write_yaml
    from greenroom.cli.files import EXPORT_FILE, ServerFiles, write_export

    document = await client.get("export", agent=list(slugs) or None)
    if output:
        files = await write_export(document, ServerFiles(client), output)
        text = f"Wrote {output / EXPORT_FILE} and {counted(files, 'file')} that it names."
        return Answer({"file": str(output / EXPORT_FILE), "files": files}, text)
    if path_fields(ApplyFile.model_validate(document)):
        click.echo(
            "Warning: This names files by their hash, so it applies only to this server. "
            "To take the files along, pass --output FOLDER.",
            err=True,
        )
    return Answer(document, write_yaml(document).removesuffix("\n"), verbatim=True)
