"""The file, search and shell tools, which work on a `Workspace`."""
