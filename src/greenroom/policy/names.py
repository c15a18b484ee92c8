"""The built-in tools' names, and the other spellings that are accepted for them."""

from greenroom.policy.mcp_names import exposed_name
from greenroom.spelling import closest

READERS = ("ReadFile", "GlobSearch", "GrepSearch")
EDITORS = ("WriteFile", "EditFile")
SHELL_COMPANIONS = ("BashOutput", "KillShell")  # they come and go with Bash

BUILTIN_TOOLS = (
    *READERS,
    *EDITORS,
    "Bash",
    *SHELL_COMPANIONS,
    "WebFetch",
    "Task",
    "Skill",
    "TodoWrite",
    "AskUserQuestion",
    "ExitPlanMode",
)

CHANGE_NOTHING = (*READERS, "WebFetch", "TodoWrite", "AskUserQuestion", "ExitPlanMode")

# The four tools of a code evaluation, and the built-in tool that each stands on.
CODING_CLIENT_TOOLS = {
    "list_files": "GlobSearch",
    "read_file": "ReadFile",
    "write_file": "WriteFile",
    "run_command": "Bash",
}

# Every agent can delegate to these two: a general agent with its tools, and a copy of itself.
DEFAULT = "default"
GENERAL_AGENT = "general-purpose"  # Claude Code's name for it
FORK = "fork"

# Real tools of other products that resemble ours. Denying one is no slip of the pen.
FOREIGN_TOOLS = (
    *("WebSearch", "TodoRead", "NotebookEdit", "NotebookRead", "PowerShell", "LSP", "Monitor"),
    *("TaskOutput", "TaskStop", "TaskCreate", "TaskGet", "TaskList", "TaskUpdate", "KillBash"),
    *("EnterPlanMode", "EnterWorktree", "ExitWorktree", "ToolSearch", "MCPSearch"),
)

# Claude Code's names.
ALIASES = {
    "Read": "ReadFile",
    "Write": "WriteFile",
    "Edit": "EditFile",
    "MultiEdit": "EditFile",
    "Grep": "GrepSearch",
    "Glob": "GlobSearch",
    "LS": "GlobSearch",
    "Agent": "Task",
}


def canonical(name: str) -> str:
    """The name that the model sees, for a bare name or in an entry such as `Read(./.env)`."""
    tool, bracket, rest = name.partition("(")
    return exposed_name(ALIASES.get(tool, tool)) + bracket + rest


def is_known(name: str) -> bool:
    """Says whether a tool could have this name. MCP tools are only known once they connect."""
    return name == "*" or name.startswith("mcp__") or canonical(name) in BUILTIN_TOOLS


def suggest(name: str) -> str | None:
    """Returns the built-in tool that a misspelt name probably means."""
    if name in FOREIGN_TOOLS:
        return None
    meant = closest(name, (*BUILTIN_TOOLS, *ALIASES), likeness=0.75)
    return meant and canonical(meant)
