"""One file that holds a database's rows, and restores to either kind of database."""
