"""What one agent may do.

A child's rights are its parent's limits plus its own. A call is checked against every limit in
the lineage and the strictest answer wins, so adding a generation can only take away.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from pathlib import Path

from greenroom.disk import HOST_DISK, Disk
from greenroom.policy.actions import (
    Action,
    Allow,
    Ask,
    Command,
    Decision,
    Delegate,
    Deny,
    Edit,
    External,
    Internal,
    OnFiles,
    Read,
)
from greenroom.policy.denials import Denials, asking
from greenroom.policy.globs import PathGlob
from greenroom.policy.modes import Mode, narrowest
from greenroom.policy.names import (
    BUILTIN_TOOLS,
    CHANGE_NOTHING,
    CODING_CLIENT_TOOLS,
    EDITORS,
    canonical,
    is_known,
)
from greenroom.policy.needs import Effect, Need, edit, needs_of, needs_of_script, targets
from greenroom.policy.reading import readings
from greenroom.policy.rules import Rule, Rules, Switch
from greenroom.policy.scope import Scope
from greenroom.policy.script import Script, parse_script
from greenroom.policy.work_area import WorkArea

# What each mode allows with no rule and no question.
_FREE = {
    Mode.READ_ONLY: {Effect.READ},
    Mode.PLAN: {Effect.READ, Effect.PLAN},
    Mode.ACCEPT_EDITS: {Effect.READ, Effect.PLAN, Effect.EDIT},
    Mode.BYPASS: set(Effect),
}
_NO_LIMIT = Scope()
_PLAIN_READS = (
    " Only plain reads inside the workspace run, such as git log, git diff, ls and grep -r,"
    " with common flags and no $variables or $(substitutions)."
)


@dataclass
class Policy:
    """Holds the mode and rules of all a run's agents. Each sees a change at its next call."""

    root: Path
    mode: Mode
    rules: Rules = field(default_factory=Rules)
    plan_file: Path | None = None
    readable: tuple[Path, ...] = ()  # folders outside the workspace, such as skills'
    protected: tuple[str, ...] = ()  # names that are protected as `.agents` is
    command_line: tuple[Rule, ...] = ()  # --allowedTools
    # The sandbox is the boundary: what would be asked about runs, and a tool that is marked
    # read-only counts as a read. Modes, tool lists, and deny and ask rules hold.
    confined: bool = False
    disk: Disk = HOST_DISK  # the workspace's: links, wildcards and folders are looked up there

    @property
    def allow(self) -> tuple[Rule, ...]:
        return self.rules.allow + self.command_line

    @property
    def mode_in_force(self) -> Mode:
        """The chosen mode, unless settings turn it off."""
        off = self.mode is Mode.BYPASS and Switch.NO_BYPASS in self.rules.switches
        return Mode.ACCEPT_EDITS if off else self.mode

    @property
    def why_mode_is_off(self) -> str | None:
        if (mode := self.mode_in_force) is self.mode:
            return None
        return f"the setting {Switch.NO_BYPASS} turns {self.mode} off, so the mode is {mode}"


@dataclass(eq=False)
class Rights:
    policy: Policy
    name: str
    own_scope: Scope = _NO_LIMIT
    ceiling: Mode | None = None  # the mode that its definition sets
    parent: "Rights | None" = None
    worktree: Path | None = None
    # The tools that its own file defines. They count as listed in `own_scope`, and nowhere above.
    own_tools: frozenset[str] = frozenset()
    # The `disallowed-tools` of the skills that it has loaded, each with the skill's name.
    skill_denials: dict[Rule, str] = field(default_factory=dict, init=False)
    _grants: list[Rule] = field(default_factory=list, init=False)
    _earlier_ceilings: list[Mode] = field(default_factory=list, init=False)
    _last_denials: Denials | None = field(default=None, init=False)

    @classmethod
    def main(
        cls,
        policy: Policy,
        name: str,
        scope: Scope = _NO_LIMIT,
        ceiling: Mode | None = None,
        *,
        own_tools: frozenset[str] = frozenset(),
    ) -> "Rights":
        return cls(policy, name, scope, ceiling, own_tools=own_tools)

    def child(
        self,
        name: str,
        scope: Scope,
        ceiling: Mode | None,
        worktree: Path | None = None,
        *,
        own_tools: frozenset[str] = frozenset(),
    ) -> "Rights":
        """Makes a subagent's rights. `worktree` stands for the session's root in its worktree."""
        return Rights(self.policy, name, scope, ceiling, self, worktree or self.worktree, own_tools)

    @cached_property
    def lineage(self) -> tuple["Rights", ...]:
        """The rights of each agent, from the main one down to this one."""
        return (*(self.parent.lineage if self.parent else ()), self)

    @property
    def depth(self) -> int:
        return len(self.lineage) - 1

    @property
    def mode(self) -> Mode:
        return narrowest(self.policy.mode_in_force, *(link.ceiling for link in self.lineage))

    @property
    def scope(self) -> Scope:
        return reduce(Scope.intersect, (link.own_scope for link in self.lineage))

    @property
    def ask_rules(self) -> tuple[Rule, ...]:
        return sum((link.own_scope.asked for link in self.lineage), self.policy.rules.ask)

    def narrow(self, scope: Scope, ceiling: Mode | None) -> None:
        """Adds limits to a running agent, and so to all that are running under it."""
        if scope != self.own_scope:
            self.own_scope = self.own_scope.intersect(scope)
        if ceiling and (lower := narrowest(ceiling, self.ceiling)) is not self.ceiling:
            # A rule may lift read-only, but never the plan that it replaces.
            self._earlier_ceilings += filter(None, [self.ceiling])
            self.ceiling = lower

    def offers(self, tool: str) -> bool:
        return self.withheld(tool) is None

    def withheld(self, tool: str) -> str | None:
        """Says why no call of the tool can be allowed, if so."""
        for rule in self.policy.rules.deny:
            if rule.bans(tool):
                return f"the deny rule {rule} forbids {tool}"
        for link in self.lineage:
            if not (self._is_own(tool, link) or link.own_scope.lists(tool)):
                return f"{tool} is not in the tools of {self._called(link)}"
            if any(rule.bans(tool) for rule in link.own_scope.denied):
                return f"{tool} is in the disallowedTools of {self._called(link)}"
            for rule, skill in link.skill_denials.items():
                if rule.bans(tool):
                    return f"{tool} is in the disallowed-tools of the skill {skill}"
        return None

    def may_hand_over(self, tool: str) -> bool:
        """Says whether a tool that a caller runs may be offered.

        Its calls are out of our sight, so it is offered only if every one of them is allowed.
        """
        scope, reads_only = self.scope, self.mode in (Mode.READ_ONLY, Mode.PLAN)
        like = CODING_CLIENT_TOOLS.get(tool) or canonical(tool)
        if scope.asks_about(tool) or scope.asks_about(like):
            return False
        limited = scope.deny or reads_only or any(map(scope.asks_about, BUILTIN_TOOLS))
        if (scope.allow is None or "*" in scope.allow) and not limited:
            return True
        if like not in (CHANGE_NOTHING if reads_only else BUILTIN_TOOLS):
            return False
        return self.offers(like) and not scope.limits_by_pattern(like)

    def may_delegate_to(self, agent: str) -> bool:
        return not isinstance(self.decide("Task", Delegate(agent)), Deny)

    def may_read(self, path: Path, answered: Sequence[Rule] = ()) -> bool:
        """Says whether an allowed search may show a file that it meets. Call it in `Disk.run`."""
        denials = self._last_denials
        if denials is None or denials.rules != self._closing_rules(answered):
            denials = self._denials(answered)
        return not (denials.unreadable.rule_for(path) or denials.area.is_off_limits(path))

    def closed_paths(self, answered: Sequence[Rule] = ()) -> tuple[PathGlob, ...]:
        """Returns what git must leave out of its output. Call it in `Disk.run`."""
        return self._denials(answered).unreadable.globs

    def grant(self, rules: Iterable[str]) -> None:
        """Answers questions in advance, for this agent alone. Deny and ask rules still hold."""
        self._grants += map(Rule.parse, rules)

    async def check(self, tool: str, action: Action) -> Decision:
        """Decides a call in any workspace. Only a call on files starts or asks a sandbox."""
        if isinstance(action, OnFiles) and self.offers(tool):
            long = isinstance(action, Command)
            return await self.policy.disk.run(lambda: self.decide(tool, action), long=long)
        return self.decide(tool, action)

    async def covers(self, rule: Rule, tool: str, action: Action) -> bool:
        """Says whether a rule might cover a call of its own tool, as a hook's `if` asks."""

        def look() -> bool:
            disk, script = self.policy.disk, None
            if isinstance(action, Command):
                script = parse_script(action.text, action.cwd, disk)
            return bool(asking([rule], tool, action, script, self._area()))

        edits = rule.tool == "EditFile" and tool in EDITORS
        named = edits or rule.names(tool) or rule.bans(tool)
        return named and await self.policy.disk.run(look, long=isinstance(action, Command))

    def decide(self, tool: str, action: Action) -> Decision:
        """Decides a call at once. For one on a sandbox's files, use `check`."""
        if reason := self.withheld(tool):
            return Deny(f"{reason}.")
        if isinstance(action, Internal) and not self.ask_rules:
            return Allow()
        if self.policy.confined and isinstance(action, External):
            action = replace(action, own=True)  # the mark is believed, whoever set it
        disk = self.policy.disk
        # Nothing else has a path, so nothing else pays for a look at the disk.
        area = self._area() if isinstance(action, OnFiles) else WorkArea(disk, self.policy.root)
        script = None
        if isinstance(action, Command):
            script = parse_script(action.text, action.cwd, disk)
        if isinstance(action, Command) and script is not None:
            needs = list(needs_of_script(action, script, area, lambda p: self._edits(p, area)))
        else:
            needs = needs_of(tool, action, area)
        if reason := next(self._refusals(tool, action, script, needs, area), None):
            return Deny(reason)
        only_reads = all(need.effect is not Effect.RUN for need in needs)  # redirects aside
        allow = Allow(because_read_only=isinstance(action, Command) and only_reads)
        if (rules := self.ask_rules) and (found := asking(rules, tool, action, script, area)):
            reason = self._why_rules_ask(found, action, needs)
            return Ask(reason, if_approved=replace(allow, answered=tuple(found)))
        if asked := [need for need in needs if self._asks(need)]:
            return _question(asked, action)
        return allow

    def _why_rules_ask(self, found: dict[Rule, bool], action: Action, needs: list[Need]) -> str:
        rule = max(found, key=found.__getitem__)
        owner = next((link for link in self.lineage if rule in link.own_scope.asked), None)
        source = f" of {self._called(owner)}" if owner else ""
        doubt = "" if found[rule] else ", which might cover what it does"
        what = "this command" if isinstance(action, Command) else needs[0].what
        if guards := dict.fromkeys(need.guard for need in needs if need.guard):
            what += f" ({'; '.join(guards)})"
        return f"{what} needs approval under the ask rule {rule}{source}{doubt}."

    def _refusals(
        self, tool: str, action: Action, script: Script | None, needs: list[Need], area: WorkArea
    ) -> Iterator[str]:
        denials = Denials(self._deny_rules(), area)
        if isinstance(action, OnFiles):
            self._last_denials = denials
        if breach := denials.breach(action, script):
            rule, text, _ = breach
            owners = (link for link in self.lineage if rule in link.own_scope.denied)
            source = f" of {self._called(owner)}" if (owner := next(owners, None)) else ""
            yield f"the deny rule {rule}{source} {text}."
        for switch in self.policy.rules.switches:
            for path in _outside(switch, action, script, area):
                yield f"{path} is outside the workspace, which the setting {switch} closes."
        for path in _paths(action, script):
            if area.is_off_limits(path):
                yield f"{path} is in the main checkout. {self.name} works in {area.home} only."
        for link in self.lineage:
            for allowlist in () if self._is_own(tool, link) else link.own_scope.allowlists:
                for need in _unlisted(tool, needs, allowlist):
                    listed = ", ".join(str(rule) for rule in allowlist if rule.names(tool))
                    yield f"{need.what} is not in the tools of {self._called(link)}: {listed}."
        for need in needs:
            hint = _PLAIN_READS if script and need.effect is Effect.RUN else ""
            if script is None and isinstance(action, Command):
                hint = f" Note that {need.guard}."
            for link in self.lineage:
                for ceiling in filter(None, (link.ceiling, *link._earlier_ceilings)):
                    if _forbids(ceiling, need, link._lifting_rules(need)):
                        setter = f"which the definition of {self._called(link)} sets"
                        yield f"{need.what} is not allowed in {ceiling} mode, {setter}.{hint}"
            if _forbids(mode := self.policy.mode, need, self.policy.allow):
                if mode is Mode.READ_ONLY and need.rule:
                    hint += f" The rule {need.rule} would allow it."
                yield f"{need.what} is not allowed in {mode} mode.{hint}"

    def _is_own(self, tool: str, link: "Rights") -> bool:
        """Whether a link's file defines the tool. One that it calls `Bash` lists no real shell."""
        return tool in link.own_tools and (tool in self.own_tools or not is_known(tool))

    def _lifting_rules(self, need: Need) -> Sequence[Rule]:
        """Returns the allow rules that lift this agent's own read-only ceiling."""
        if self.parent is None:
            return self.policy.command_line
        return [rule for rule in self.policy.allow if need.marked_read_only and rule.tool != "*"]

    def _asks(self, need: Need) -> bool:
        """Says whether a need that nothing forbids must be approved by a person."""
        if self.policy.confined or self.mode is Mode.BYPASS:
            return False
        if need.guard:
            return True
        rules = (*self.policy.allow, *self._grants)
        return need.effect not in _FREE[self.mode] and not any(map(need.covered_by, rules))

    def _edits(self, path: Path, area: WorkArea) -> bool:
        return any(
            self.offers(tool)
            and not any(
                _unlisted(tool, [edit(tool, path, area)], allowlist)
                for link in self.lineage
                for allowlist in link.own_scope.allowlists
            )
            for tool in EDITORS
        )

    def _deny_rules(self) -> tuple[Rule, ...]:
        own = ((*link.own_scope.denied, *link.skill_denials) for link in self.lineage)
        return sum(own, self.policy.rules.deny)

    def _closing_rules(self, answered: Sequence[Rule]) -> tuple[Rule, ...]:
        """Returns the rules whose paths a search must leave out.

        A search cannot stop to ask, so it leaves out what nobody has approved for this call.
        """
        return (*self._deny_rules(), *(rule for rule in self.ask_rules if rule not in answered))

    def _denials(self, answered: Sequence[Rule]) -> Denials:
        """Works out the closed paths afresh, as links change. A search reuses the result."""
        self._last_denials = Denials(self._closing_rules(answered), self._area())
        return self._last_denials

    def _area(self) -> WorkArea:
        policy, resolve = self.policy, self.policy.disk.resolve
        return WorkArea(
            policy.disk,
            resolve(policy.root),
            self.worktree and resolve(self.worktree),
            policy.plan_file and resolve(policy.plan_file.parent) / policy.plan_file.name,
            tuple(map(resolve, policy.readable)),
            policy.protected,
        )

    def _called(self, link: "Rights") -> str:
        return link.name if link is self else f"{link.name} (above {self.name})"


def _forbids(mode: Mode, need: Need, lifting: Iterable[Rule]) -> bool:
    if need.effect in _FREE[mode] or mode is Mode.ACCEPT_EDITS:
        return False
    return mode is Mode.PLAN or not any(map(need.covered_by, lifting))


def _unlisted(tool: str, needs: list[Need], allowlist: Sequence[Rule]) -> list[Need]:
    """Returns what falls outside a list that has the tool with patterns only."""
    if any(rule.names(tool) and rule.pattern is None for rule in allowlist):
        return []
    patterns = [rule for rule in allowlist if rule.names(tool)]
    entries = allowlist if tool == "Bash" else patterns  # a redirect needs an edit tool's entry
    return [need for need in needs if patterns and not any(map(need.covered_by, entries))]


def _paths(action: Action, script: Script | None) -> list[Path]:
    if isinstance(action, Read | Edit):
        return [action.path]
    redirected = [path for each in script.redirects for path in targets(each)] if script else []
    return [action.cwd, *filter(None, redirected)] if isinstance(action, Command) else []


def _outside(switch: Switch, action: Action, script: Script | None, area: WorkArea) -> list[Path]:
    """Returns the paths of a call that a switch closes."""
    match switch, action:
        case Switch.NO_WRITES_OUTSIDE, Edit(path):
            return [] if area.is_inside(path) or area.is_plan_file(path) else [path]
        case Switch.NO_READS_OUTSIDE, Read(path):
            paths = [path]
        case Switch.NO_READS_OUTSIDE, Command() if script:
            read = [each for call in script.calls for each in readings(call) or ()]
            paths = [path for each in read for path in (each.folder, *each.paths)]
            paths += [p for each in script.redirects if not each.writes for p in targets(each) if p]
        case _:
            return []
    return [path for path in paths if not area.is_readable(path)]


def _question(needs: list[Need], action: Action) -> Ask:
    parts = dict.fromkeys(f"{n.what} ({n.guard})" if n.guard else n.what for n in needs)
    reason = f"{' and '.join(parts)} {'needs' if len(parts) == 1 else 'need'} approval."
    repeats = isinstance(action, Command) and all(n.invocation == action.text for n in needs)
    if any(need.guard or need.rule is None for need in needs):
        return Ask(reason, (), repeats)
    return Ask(reason, tuple(dict.fromkeys(str(need.rule) for need in needs)), repeats)
