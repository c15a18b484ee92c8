"""Sets a local test run up to record or to replay."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from greenroom.agents.spec.bundle import Bundle, judge_of
from greenroom.agents.spec.entries import AgentEntry
from greenroom.agents.spec.kinds import Env, FallbackModel
from greenroom.evals.replay.conversation import ANY_MODEL
from greenroom.evals.replay.recorder import JUDGE
from greenroom.evals.replay.recordings import Mode, Recordings, fallback_id
from greenroom.evals.replay.store import RecordingStore
from greenroom.evals.selection import Selection
from greenroom.local.testing.models import LocalModels, Named
from greenroom.local.testing.targets import Targets
from greenroom.local.vault import known_secrets
from greenroom.models.connection import Connection
from greenroom.text import counted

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


def recorded_bundle(
    mode: Mode, targets: Targets, slug: str, models: LocalModels, *, judged: bool
) -> tuple[Bundle, Recordings]:
    """Freezes an agent, and opens the recordings beside its file."""
    store = RecordingStore(targets.file(slug), slug)
    if isinstance(models, ReplayedModels):
        models.store = store
    bundle = targets.bundle(slug, models, judged=judged, offline=mode == "replay")
    named = {
        each.slug: _model_in_file(targets.entry(each.slug), models.env) for each in bundle.walk()
    }
    named[JUDGE] = "/".join(filter(None, judge_of(targets.entry(slug).spec)))
    return bundle, Recordings(
        mode, bundle, store, named, known_secrets(models.settings.connections)
    )


def _model_in_file(entry: AgentEntry, env: Env) -> str:
    llm, light = entry.spec.llm.at(env), entry.spec.execution.light_model
    own = "/".join(filter(None, (llm.connection, llm.model)))
    return own if light in ("", "off") else f"{own}, with the light model {light}"


def needs_of_replay(bundles: Sequence[Bundle]) -> Iterator[str]:
    """Names what a replay does for real, and so may need the network for."""
    for bundle in bundles:
        if settings := bundle.spec.sandbox_settings:
            real = ["clones its repository"] * bool(settings.repos)
            real += ["runs its `setup`"] * bool(settings.setup and settings.network)
            if real:
                yield (
                    f"{bundle.slug}: a replay {' and '.join(real)} for real. That needs the "
                    "network, unless this machine has it in its cache."
                )


def tidy(recordings: Recordings, cases: Selection | None) -> str:
    """Ends a recording, and says what it came to. With all the `cases`, it removes any other's."""
    store, removed = recordings.store, 0
    if cases is not None:
        removed = store.keep_only({recordings.path(case): case.repeat for case in cases})
    store.tidy()
    return (
        f"{counted(recordings.recorded, 'run')} recorded, {recordings.kept} unchanged and "
        f"{removed} removed, in {store.folder}"
    )
