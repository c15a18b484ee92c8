"""The tables. After a change, `python scripts/new_migration.py WHAT` writes its migration."""
