"""What is valid in a spec or a bundle, but probably not what its author expects."""

from collections.abc import Iterator, Sequence

from greenroom.agents.spec.bundle import Bundle
from greenroom.agents.spec.cases import Case
from greenroom.agents.spec.kinds import Env
from greenroom.agents.spec.live_writes import live_writes, refusing_agents, unstaged_servers
from greenroom.agents.spec.schema import Permissions, SandboxSettings, Spec
from greenroom.agents.tool_lists import implied_tools
from greenroom.policy.end_users import CALLER_USER
from greenroom.policy.modes import Mode
from greenroom.policy.names import BUILTIN_TOOLS, canonical, is_known, suggest
from greenroom.policy.scope import Scope
from greenroom.spelling import closest

_AS_A_CLI = tuple(map(canonical, ("Bash", "Read", "Edit", "Write")))
_MOST_CHECKED = 200  # entries of a list, for slips
_CHAT_ONLY = {"parallel_tools", "compact", "context_budget", "light_model"}


def spec_warnings(spec: Spec) -> Iterator[str]:
    """Settings that have no effect on this kind of agent."""
    execution = spec.execution.model_fields_set
    chat = set() if spec.sandbox else {"max_turns"}
    idle = {"chat": chat, "harness": _CHAT_ONLY, "remote": execution}[spec.kind]
    unused = [f"execution.{key}" for key in sorted(execution & idle)]
    if spec.kind != "chat":
        unused += [f"llm.{key}" for key, value in spec.llm.document().items() if value != ""]
    elif spec.sandbox and spec.execution.max_turns and "max_steps" in spec.llm.model_fields_set:
        yield "With `sandbox` and execution.max_turns, it does not use llm.max_steps."
    if spec.remote and not spec.live_writes:
        yield "`live_writes: false` cannot bind a remote agent, whose tools run elsewhere."
    if unused:
        yield f"A {spec.kind} agent does not use {', '.join(unused)}."
    if not (spec.sandbox and spec.kind == "chat"):
        for skill in spec.skills:
            if not isinstance(skill, str) and (skill.files or not skill.preload):
                yield f"Skill '{skill.name}': `files` and `preload` need `sandbox`."
    if spec.mode in (Mode.READ_ONLY, Mode.PLAN):
        writers = [t.name for t in spec.tools if t.type == "http" and t.method != "GET"]
        if writers:
            yield f"In {spec.mode} mode it can never call {', '.join(writers)}: only a GET reads."
    if spec.sandbox and spec.kind == "chat":
        for name in (tool.name for tool in spec.tools if tool.name in BUILTIN_TOOLS):
            yield f"With `sandbox`, the built-in {name} takes the place of its own. Rename its own."
    for trigger in spec.triggers:
        if trigger.conversation and "{" in trigger.repo + trigger.ref + trigger.base:
            yield (
                f"Trigger '{trigger.name}': a conversation keeps its first delivery's workspace, "
                "so a later one's `repo`, `ref` and `base` are not used."
            )
    yield from _slips_in_tool_lists(spec)
    yield from _slips_with_the_user(spec)


def _slips_with_the_user(spec: Spec) -> Iterator[str]:
    mark = f"{{{CALLER_USER}}}"
    for tool in (tool for tool in spec.tools if tool.type == "http"):
        if tool.needs_user and CALLER_USER in tool.parameters.get("properties", {}):
            yield f"The model cannot set {tool.name}'s {CALLER_USER}. Remove it from `parameters`."
        if any("{caller." in value.replace(mark, "") for value in tool.headers.values()):
            yield f"In {tool.name}'s headers only {mark} is filled in. The rest is sent as written."
    for key in ("instructions", "mcps", "remote"):
        if mark in str(spec.document().get(key)):
            yield f"{mark} is filled in only for HTTP tools. In `{key}` it is sent as written."


def _slips_in_tool_lists(spec: Spec) -> Iterator[str]:
    """Warns of misspelt names in the lists of tools.

    An unknown name may be a caller's tool, so only one that is nearly a known name is named.
    """
    own = (*(tool.name for tool in spec.tools), *(f"ask_{slug}" for slug in spec.sub_agents))
    given = spec.permissions or Permissions()
    for key in ("tools", "disallowed_tools", "ask"):
        for entry in (getattr(given, key) or [])[:_MOST_CHECKED]:
            name = entry.partition("(")[0].strip()
            if "," in name or ("(" in entry and not entry.endswith(")")):
                yield f"permissions.{key}: {entry!r} is not one tool. Make each its own item."
            elif name not in own and not is_known(name) and "*" not in name:
                meant = closest(name, own) or suggest(name)
                if meant:
                    yield f"permissions.{key}: it has no tool {name!r}. Did you mean {meant}?"


def bundle_warnings(bundle: Bundle, env: Env) -> list[str]:
    """What a deploy to that environment should say, subagents included."""
    return [
        warning if each is bundle else f"Subagent '{each.slug}': {warning}"
        for each in reversed(bundle.walk())
        for warning in _own_warnings(each, env)
    ]


def _own_warnings(bundle: Bundle, env: Env) -> Iterator[str]:
    yield from spec_warnings(bundle.spec)
    if "approvals" in bundle.spec.model_fields_set and not bundle.may_wait:
        yield "It has `approvals`, but no call waits for one. Name such calls in `ask`."
    if env == "stage" and bundle.spec.notify and not bundle.spec.notify.stage:
        yield "It has no `notify.stage.url`, so its jobs on stage notify nobody."
    if bundle.is_mock(env):
        place = "in production" if env == "prod" else "on stage"
        yield f"It has no connection {place}, so it is the mock, which echoes its input."
    for name in (each.name for each in bundle.spec.monitors if each.judge and not bundle.judge()):
        yield f"No model is there to judge for the monitor '{name}'. Set `judge.connection`."
    if bundle.spec.remote and bundle.spec.remote.dlp == "off":
        yield "DLP is off, so the remote agent gets personal data as it is."
    scope = bundle.spec.scope
    cut = [tool for tool in BUILTIN_TOOLS if scope.covers(tool) and scope.limits_by_pattern(tool)]
    if cut and not bundle.spec.sandbox:
        why = "a pattern cannot be enforced on a tool that the caller runs"
        yield f"It is never offered {', '.join(cut)}: {why}."
    for slug, sub in bundle.sub_agents.items():
        own = [tool.name for tool in (*sub.http_tools(env), *sub.spec.tools)]
        own += implied_tools((), memory=bool(sub.spec.memory), knowledge=bool(sub.spec.knowledge))
        if lost := [name for name in dict.fromkeys(own) if not scope.lists(name)]:
            yield f"Its tool list keeps {', '.join(lost)} from '{slug}'. Add them to the list."
        apart = sub.spec.harness and not bundle.spec.sandbox
        if apart and (sub.spec.sandbox_settings or SandboxSettings()).push:
            yield f"As its subagent, the harness '{slug}' has a sandbox apart, and never pushes."
        if not apart and (idle := _not_shared(sub.spec, bundle.spec)):
            yield (
                f"When it delegates to '{slug}', that agent's {', '.join(idle)} are not used: "
                "a run has one sandbox, which the first agent's `sandbox` sets up."
            )
        if sub.spec.remote and bundle.spec.permissions:
            yield f"Its permissions cannot bind the remote agent '{slug}', which runs elsewhere."
        if sub.spec.harness and not apart and not frees_harness(scope, bundle.spec.mode):
            yield (
                f"It cannot delegate to the harness '{slug}', whose own commands and edits its "
                f"permissions cannot bind. Give it all of {', '.join(_AS_A_CLI)} with no rule on "
                "them, or use a chat agent."
            )
        elif apart and scope.ask:
            yield f"Its ask rules cannot bind the commands and edits of the harness '{slug}'."
    if (memory := bundle.spec.memory) and memory.scope != "user":
        yield f"All callers share its memory (scope: {memory.scope}). One can read another's notes."


def frees_harness(scope: Scope, mode: Mode | None) -> bool:
    """Whether these permissions allow all that a CLI could do in their agent's sandbox."""
    return mode not in (Mode.READ_ONLY, Mode.PLAN) and all(
        scope.covers(tool) and not (scope.limits_by_pattern(tool) or scope.asks_about(tool))
        for tool in _AS_A_CLI
    )


def _not_shared(sub: Spec, parent: Spec) -> list[str]:
    """Lists the `sandbox` keys that a subagent sets otherwise than the agent that delegates."""
    own, given = (each.sandbox_settings or SandboxSettings() for each in (sub, parent))
    keys = ("repos", "credential", "setup", "network", "push")
    return [f"`{k}`" for k in keys if getattr(own, k) and getattr(own, k) != getattr(given, k)]


def live_tool_warnings(
    bundle: Bundle, author: Bundle | None = None, cases: Sequence[Case] = ()
) -> list[str]:
    """Warns a run of `author`'s cases, by default its own, of what could change production."""
    warnings = ["Tests never send `notify`'s messages."] if bundle.spec.notify else []
    if any(trigger.reply for trigger in bundle.spec.triggers):
        warnings.append("Tests never send a trigger's `reply`. A trial shows what it would be.")
    warnings += map(str, live_writes(bundle, author, cases))
    refusing = refusing_agents(bundle, author or bundle)
    for each in bundle.walk():
        if (remote := each.spec.remote) and remote.at("stage").url == remote.at("prod").url:
            warnings.append(
                f"Tests call the remote agent {each.slug} at production's address. "
                "Give it a `remote.stage.url`."
            )
        warnings += [
            f"Tests can call the MCP server {name} at production's address. Give it a `stage.url`, "
            "stub its tools that change something, or set `live_writes: false`."
            for name in unstaged_servers(each)
            if each.slug not in refusing
        ]
    return list(dict.fromkeys(warnings))
