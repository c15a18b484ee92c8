"""${message}."""

import sqlalchemy as sa
from alembic import op

from greenroom.platform.storage import types

revision = ${repr(up_revision)}
down_revision = ${repr(down_revision)}


def upgrade() -> None:
    ${"\n".join(line for line in (upgrades or "pass").splitlines() if "# ###" not in line).strip()}
