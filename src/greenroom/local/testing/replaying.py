"""Sets a local test run up to record or to replay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from greenroom.agents.spec.bundle import judge_of
from greenroom.agents.spec.entries import AgentEntry
from greenroom.agents.spec.kinds import Env, FallbackModel
from greenroom.agents.spec.local_files import LocalFiles
from greenroom.errors import ConfigError
from greenroom.evals.replay.conversation import ANY_MODEL
from greenroom.evals.replay.recorder import JUDGE
from greenroom.evals.replay.recordings import Mode, Recordings, fallback_id
from greenroom.evals.replay.store import RecordingStore
from greenroom.evals.selection import Selection, cases_of
from greenroom.evals.suite import Suite
from greenroom.local.testing.models import LocalModels, Named
from greenroom.local.testing.targets import Targets
from greenroom.local.vault import known_secrets
from greenroom.models.connection import Connection
from greenroom.text import counted
from greenroom.tools.mcp.masking import looks_secret

_RECORDED: Named = ("replay", ANY_MODEL)


@dataclass
class ReplayedModels(LocalModels):
    """Gives agents connections that lead nowhere, so that a replay needs none in the settings."""

    store: RecordingStore | None = None  # of the agent that is being adapted
    _made: dict[str, Connection] = field(default_factory=dict)

    @property
    def connections(self) -> dict[str, Connection]:
        return self._made

    def _chosen(self, entry: AgentEntry, definition: bool) -> tuple[Named, Named]:
        own = self._named(self.model) if self.model else _RECORDED
        return own, self._named(self.judge) if self.judge else _RECORDED

    def _named(self, id: str) -> Named:
        connection, _, model = self.settings.model_aliases.get(id, id).partition("/")
        return ("", "") if connection == "mock" else (connection, model or ANY_MODEL)

    def _fallbacks(self, entry: AgentEntry) -> list[FallbackModel]:
        """Returns those that were recorded. A subagent's are never tested."""
        store = self.store
        if self.model or not (store and store.slug == entry.slug):
            return []
        listed = entry.spec.llm.fallback
        recorded = [each for each in listed if store.folder_of(fallback_id(each)).is_dir()]
        for each in listed:
            self._require(each.connection, entry.slug, "")
            if each not in recorded:
                self.warnings.append(
                    f"{entry.slug}: its fallback {fallback_id(each)} is not tested, as it has no "
                    "recordings."
                )
        return recorded

    def _require(self, connection: str, slug: str, flag: str) -> None:
        # With a window of its own, no list of models or prices is read for it.
        self._made[connection] = Connection(connection, model=ANY_MODEL, context_window=1)


class RecordedAgent:
    """An agent's bundle, and the recordings beside its file."""

    def __init__(
        self, mode: Mode, targets: Targets, slug: str, models: LocalModels, *, judged: bool
    ) -> None:
        members = targets.members(slug)
        for name, entry in members.items():
            if (kind := entry.spec.kind) != "chat":
                raise ConfigError(
                    f"{name} is a {kind} agent, which runs a loop of its own, so the tests of "
                    f"{slug} cannot be recorded or replayed. Name only the other agents, or run "
                    "without --record and --replay."
                )
        store = RecordingStore(targets.file(slug), slug)
        if isinstance(models, ReplayedModels):
            models.store = store
        self.bundle = targets.bundle(slug, models, judged=judged, offline=mode == "replay")
        self._written = targets.entry(slug).spec
        self._removed = 0
        named = {name: _model_in_file(entry, models.env) for name, entry in members.items()}
        named[JUDGE] = "/".join(filter(None, judge_of(self._written)))
        secrets = known_secrets(models.settings.connections)
        for server in models.settings.mcp_servers.values():
            for header in filter(looks_secret, server.headers):
                secrets.watch(server.headers[header])
        self.recordings = Recordings(mode, self.bundle, store, named, secrets)

    def tidy(self, files: LocalFiles, every_case: Selection | None) -> None:
        """Ends a recording. After a run of every case, it removes those of cases that are gone."""
        recordings = self.recordings
        if every_case is not None:
            written = cases_of(self._written, files=files.contents)  # with all its fallbacks
            repeats = {recordings.path(case, spec=self._written): case.repeat for case in written}
            for case in every_case:
                path = recordings.path(case)
                repeats[path] = max(case.repeat, repeats.get(path, 0))
            self._removed = recordings.store.keep_only(repeats)
        recordings.store.tidy()

    @property
    def outcome(self) -> str:
        recordings = self.recordings
        done = (
            f"{counted(recordings.recorded, 'run')} recorded, {recordings.kept} unchanged and "
            f"{self._removed} removed, in {recordings.store.folder}"
        )
        if not recordings.unrecorded:
            return done
        lacking = counted(recordings.unrecorded, "run")
        return f"{done}\n{lacking} could not be recorded. Record again before you replay."


def _model_in_file(entry: AgentEntry, env: Env) -> str:
    llm, light = entry.spec.llm.at(env), entry.spec.execution.light_model
    own = "/".join(filter(None, (llm.connection, llm.model)))
    return own if light in ("", "off") else f"{own}, with the light model {light}"


def reach_of_replay(suites: Sequence[Suite]) -> Iterator[str]:
    """Names the hosts that a replay can reach, as a sandbox's commands run for real."""
    for bundle in (suite.bundle for suite in suites):
        if (settings := bundle.spec.sandbox_settings) and settings.network:
            hosts = ", ".join(settings.network)
            yield f"{bundle.slug}: a replay runs its commands for real, and they can reach {hosts}."
