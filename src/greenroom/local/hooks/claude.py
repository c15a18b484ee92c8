"""Translates calls and results into Claude Code's terms, and a rewritten call back."""

import json
import os
import re
from pathlib import Path
from typing import Any

from greenroom.local.hooks.tool_use import ToolUse, plain_path
from greenroom.policy.actions import Command, Edit, Read
from greenroom.policy.modes import Mode
from greenroom.policy.names import DEFAULT, GENERAL_AGENT
from greenroom.tools.tool import Arguments, ToolOutput

MODES = {
    Mode.READ_ONLY: "dontAsk",
    Mode.PLAN: "plan",
    Mode.ACCEPT_EDITS: "acceptEdits",
    Mode.BYPASS: "bypassPermissions",
}
# For each tool that differs: its name there, and the fields that have another name.
_TOOLS: dict[str, tuple[str, dict[str, str]]] = {
    "ReadFile": ("Read", {"path": "file_path"}),
    "WriteFile": ("Write", {"path": "file_path"}),
    "EditFile": ("Edit", {"path": "file_path"}),
    "GlobSearch": ("Glob", {}),
    "GrepSearch": ("Grep", {"ignore_case": "-i"}),
    "Bash": ("Bash", {"background": "run_in_background"}),
    "WebFetch": ("WebFetch", {}),
    "Task": ("Agent", {"background": "run_in_background"}),
    "Skill": ("Skill", {"name": "skill", "arguments": "args"}),
}
# Its hooks can count on these fields.
_ALWAYS: dict[str, dict[str, Any]] = {
    "EditFile": {"replace_all": False},
    "GlobSearch": {"pattern": "*"},
    "WebFetch": {"prompt": ""},
    "Task": {"description": "", "subagent_type": DEFAULT},
}
_OURS_ALONE = ("workdir", "task_id")  # A hook that rewrites a call knows nothing of them.
_NUMBERED_LINE = re.compile(r"^ *\d+\t(.*)", re.MULTILINE)


def tool_name(name: str) -> str:
    """Returns Claude Code's name for one of our tools."""
    return _TOOLS[name][0] if name in _TOOLS else name


def agent_type(name: str) -> str:
    """Returns Claude Code's name for an agent."""
    return GENERAL_AGENT if name == DEFAULT else name


def call_fields(use: ToolUse) -> dict[str, Any]:
    """Describes a call. A command's folder is the `cwd`, as a shell there keeps its folder."""
    folder = {"cwd": plain_path(use.action.cwd)} if isinstance(use.action, Command) else {}
    return folder | {
        "permission_mode": MODES[use.rights.mode],
        "tool_name": tool_name(use.call.name),
        "tool_input": _tool_input(use),
        "tool_use_id": use.call.id,
    }


def _tool_input(use: ToolUse) -> dict[str, Any]:
    if not _is_translated(use):
        return use.arguments
    # From what the tool read: the model must not show a hook one value and the tool another.
    given = use.args.model_dump(exclude_unset=True, exclude_none=True)
    names = _TOOLS[use.call.name][1]
    fields = {names.get(k, k): v for k, v in (_ALWAYS.get(use.call.name, {}) | given).items()}
    if "file_path" in fields and isinstance(use.action, Read | Edit):
        fields["file_path"] = plain_path(use.action.path)
    if "subagent_type" in fields:
        fields["subagent_type"] = agent_type(fields["subagent_type"])
    return fields


def our_arguments(use: ToolUse, new_input: dict[str, Any]) -> dict[str, Any]:
    """Turns a hook's `updatedInput` into the call's new arguments."""
    if not _is_translated(use):
        return new_input
    names = {theirs: ours for ours, theirs in _TOOLS[use.call.name][1].items()}
    arguments = {key: use.arguments[key] for key in _OURS_ALONE if key in use.arguments}
    arguments |= {names.get(key, key): value for key, value in new_input.items()}
    if arguments.get("subagent_type") == GENERAL_AGENT:
        arguments["subagent_type"] = DEFAULT
    return arguments


def tool_response(use: ToolUse, output: ToolOutput, cwd: Path) -> Any:
    """Describes a result, with those of Claude Code's fields that are known here."""
    given, text = _tool_input(use), output.text
    blocks = [{"type": "text", "text": text}]
    match use.call.name if _is_translated(use) else None:
        case "ReadFile":
            lines = _NUMBERED_LINE.findall(text)
            content = "".join(f"{line}\n" for line in lines)
            file = {"filePath": given["file_path"], "content": content}
            file["startLine"] = given.get("offset") or 1
            return {"type": "image" if output.images else "text", "file": file}
        case "WriteFile":
            written = {"filePath": given["file_path"], "content": given["content"]}
            return {"type": "create" if use.creates else "update", **written}
        case "EditFile":
            strings = {"oldString": given["old_string"], "newString": given["new_string"]}
            return {"filePath": given["file_path"], **strings, "replaceAll": given["replace_all"]}
        case "Bash":
            return {"stdout": text, "stderr": "", "interrupted": False, "isImage": False}
        case "GlobSearch" | "GrepSearch":
            files = [line for line in text.splitlines() if os.path.lexists(cwd / line)]
            found = {"filenames": files, "numFiles": len(files)}
            if use.call.name == "GlobSearch":
                return found
            return found | {"mode": use.args.output_mode, "content": text}
        case "WebFetch":
            return {"url": given["url"], "result": text}
        case "Task":
            status = "async_launched" if output.detail.get("background") else "completed"
            return {"status": status, "prompt": given["prompt"], "content": blocks}
        case "Skill":
            return {"success": True, "commandName": given["skill"]}
    return blocks


def response_text(response: Any) -> str:
    """Turns a hook's replacement for a `tool_response` into the text that the model gets."""
    match response:
        case str(text) | {"text": str(text)} | {"result": str(text)}:
            return text
        case {"stdout": str(text)}:
            return f"{text}\n{response.get('stderr') or ''}".strip()
        case {"file": inner} | {"content": inner}:
            return response_text(inner)
        case list():
            return "\n".join(map(response_text, response))
    return json.dumps(response, ensure_ascii=False)


def _is_translated(use: ToolUse) -> bool:
    """Says whether a call's arguments have a spelling in Claude Code's hooks.

    An agent's own tool may have a built-in tool's name, and other fields.
    """
    is_own = use.call.name in use.rights.own_tools
    return use.call.name in _TOOLS and not is_own and isinstance(use.args, Arguments)
