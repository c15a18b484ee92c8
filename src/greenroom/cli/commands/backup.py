import time
from dataclasses import asdict
from pathlib import Path

import click

from greenroom.cli.answers import Answer, answering
from greenroom.cli.flags.process import database_in, with_data_dir
from greenroom.text import counted


@click.command()
@click.argument("file", required=False, type=click.Path(path_type=Path))
@with_data_dir
@click.option(
    "--with-key",
    is_flag=True,
    help="Include the vault key. Whoever has the file can then read every secret.",
)
@answering
async def command(file: Path | None, folder: Path, with_key: bool) -> Answer:
    """Copy the server's database into one file.

    Run it on the server's machine. The server can keep running. FILE is a new file, or a folder to
    put one in, and the default is the current folder.
    """
    from greenroom.platform.backup.save import back_up

    file = (file or Path()).expanduser()
    if file.is_dir():
        file /= time.strftime("greenroom-%Y%m%d-%H%M%S.jsonl.gz", time.gmtime())
    with database_in(folder) as (config, engine):
        done = back_up(config, engine, file, with_key=with_key)
    rows = counted(sum(done.rows.values()), "row")
    key = (
        "The vault key IS in it: whoever has the file can read every secret."
        if done.includes_vault_key
        else f"The vault key (fingerprint {done.vault_fingerprint}) is NOT in it, and no server "
        "starts on a restored database without it. Keep a copy elsewhere, or use --with-key."
    )
    return Answer(asdict(done), f"Saved {rows} from {done.database} to {done.file}.\n{key}")
