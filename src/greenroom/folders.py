"""Where Greenroom keeps things outside a workspace, by the XDG base directory rules."""

import os
from pathlib import Path

RECORDINGS = "__recordings__"  # beside an agent's file. Nothing in it is an agent or a fixture.


def _base(variable: str, default: str) -> Path:
    return Path(os.environ.get(variable) or Path.home() / default)


def config_dir() -> Path:
    """Returns the folder of personal definitions, skills and settings."""
    return _base("XDG_CONFIG_HOME", ".config") / "agents"


def state_dir() -> Path:
    return _base("XDG_STATE_HOME", ".local/state") / "greenroom"


def sign_ins_dir() -> Path:
    """Returns the folder of the tokens for MCP servers, which agents are kept from."""
    return state_dir() / "mcp-sign-ins"


def login_file() -> Path:
    """Returns the file with the key to a Greenroom server, which agents are kept from too."""
    return state_dir() / "login.json"


def data_dir() -> Path:
    return _base("XDG_DATA_HOME", ".local/share") / "greenroom"


def cache_dir() -> Path:
    return _base("XDG_CACHE_HOME", ".cache") / "greenroom"


def files_in(folder: Path, suffix: str) -> list[Path]:
    """Lists a folder that may be missing. Unlike `glob`, it raises if the folder is unreadable."""
    try:
        return [path for path in folder.iterdir() if path.suffix == suffix]
    except FileNotFoundError:
        return []
