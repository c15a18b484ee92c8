"""Writes the migration that brings the database up to `platform/storage/schema/`.

python scripts/new_migration.py "Add budgets"
"""

import subprocess
import sys
from tempfile import TemporaryDirectory

from alembic import command
from alembic.script import ScriptDirectory

from greenroom.platform.storage.database import Database
from greenroom.platform.storage.migrate import alembic_config, migrated


def main(message: str) -> None:
    with TemporaryDirectory() as folder:
        database = Database(f"sqlite:///{folder}/scratch.db")
        with migrated(database.engine) as connection:
            config = alembic_config(connection)
            number = int(ScriptDirectory.from_config(config).get_current_head() or 0) + 1
            script = command.revision(config, message, autogenerate=True, rev_id=f"{number:04}")
    for arguments in (["format"], ["check", "--fix"]):
        subprocess.run([sys.executable, "-m", "ruff", *arguments, "-q", script.path], check=True)


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]) or sys.exit(__doc__))
