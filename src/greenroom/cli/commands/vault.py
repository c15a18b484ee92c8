from dataclasses import asdict
from pathlib import Path

import click

from greenroom.cli.answers import Answer, answering
from greenroom.cli.flags.process import database_in, with_data_dir
from greenroom.text import counted


@click.group()
def command() -> None:
    """Replace the key that encrypts the server's secrets."""


@command.command()
@with_data_dir
@answering
async def rotate(folder: Path) -> Answer:
    """Encrypt all secrets again with a new vault key.

    Servers can keep running. The new key comes from GREENROOM_NEW_SECRET_KEY. If the current key is
    in a file, a random one is made when that variable is not set.
    """
    from greenroom.platform.maintenance import rotation

    with database_in(folder) as (config, engine):
        done = rotation.rotate(config, engine)
    values = counted(sum(done.resealed.values()), "value")
    lines = [
        f"The vault key is already {done.fingerprint}."
        if done.fingerprint == done.old_fingerprint
        else f"Moved {values} from the vault key {done.old_fingerprint} to {done.fingerprint}."
    ]
    if done.key_file:
        lines.append(f"It is in {done.key_file}. Copy it to any server with another data folder.")
    else:
        lines.append("Now make it GREENROOM_SECRET_KEY everywhere, and unset the other variable.")
    kept = f": it is in {done.old_key_file}" if done.old_key_file else ""
    lines.append(f"Backups from before need the old key{kept}.")
    return Answer(asdict(done), "\n".join(lines))
