"""All rows of a server's database: what a request changed, and putting that back."""

import sqlalchemy as sa

from greenroom.platform.storage import tables

_BOOKKEEPING = (tables.state, tables.outdated, tables.sign_ins)
_TABLES = [table for table in tables.metadata.sorted_tables if table not in _BOOKKEEPING]


def all_rows(platform):
    """Each by its table and primary key, with a table before those that refer to it."""

    def read(db):
        return {
            (table, tuple(row[column.name] for column in table.primary_key)): dict(row)
            for table in _TABLES
            for row in db.execute(table.select()).mappings()
        }

    return platform.run(platform.core.database.read(read))


def added(before, after):
    return sorted({table.name for table, _ in after.keys() - before.keys()})


def overwritten(before, after):
    """Names the tables in which a row was changed or deleted."""
    return sorted({key[0].name for key, row in before.items() if after.get(key) != row})


def put_back(platform, wanted):
    """Makes all but the audit log as it was, as if someone had undone each change by hand."""
    present = all_rows(platform)

    def named(table, key):
        return sa.and_(*(c == value for c, value in zip(table.primary_key, key, strict=True)))

    def write(db):
        for table, key in reversed(present):
            if (table, key) not in wanted and table is not tables.audit:
                db.execute(table.delete().where(named(table, key)))
        for (table, key), row in wanted.items():
            if (table, key) not in present:
                db.execute(table.insert().values(row))
            elif present[table, key] != row:
                db.execute(table.update().where(named(table, key)).values(row))

    platform.run(platform.core.database.change(write))
