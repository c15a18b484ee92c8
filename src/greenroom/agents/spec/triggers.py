"""A spec's triggers, and what a delivery's body makes of one."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, field_validator, model_validator

from greenroom.agents.problems import did_you_mean
from greenroom.agents.scalars import as_json
from greenroom.agents.spec import templates
from greenroom.agents.spec.cron import check_cron, check_timezone
from greenroom.agents.spec.fields import (
    NUMERIC,
    Filled,
    Headers,
    Name,
    PartFaults,
    SecretReference,
    Section,
    Url,
    matching,
    secret_name,
    word,
)
from greenroom.agents.spec.templates import UnfitBody
from greenroom.sandbox.repositories.urls import RepositoryError, check_ref, choose_repo

Signature = Literal["github", "standard", "slack"]
Json = Annotated[dict[str, Any], AfterValidator(as_json)]
Template = Annotated[Filled, Field(max_length=1000)]

_OF_THE_JOB = ("result", "status", "branch", "job")  # a reply's own placeholders
_ONLY_FOR = {"timezone": "cron", "when": "webhook", "max_concurrent": "webhook"}


class StageWebhook(Section):
    """Lets stage take deliveries, at `/hooks-stage/SLUG/NAME`."""

    secret: SecretReference
    """Stage's signing secret, which must differ from production's."""


class Webhook(Section):
    """Takes signed deliveries at `/hooks/SLUG/NAME`."""

    signature: Signature
    """How the sender signs. Gitea and Forgejo sign as GitHub does."""
    secret: SecretReference
    """The signing secret, as `secret://name`. The first deploy binds it to this agent."""
    stage: StageWebhook | None = None
    """Without it, stage takes no deliveries."""

    @model_validator(mode="after")
    def _apart(self) -> Self:
        if self.stage and self.stage.secret == self.secret:
            raise PartFaults([("stage", "needs a secret of its own, and this is production's.")])
        return self

    def signer(self, env: str) -> str | None:
        """Names the secret of an environment, if it takes deliveries."""
        place = self.stage if env == "stage" else self
        return secret_name(place.secret) if place else None


class StageReply(Section):
    """Where stage's replies go."""

    url: Url
    """Replaces the address."""
    headers: Headers | None = None
    """Replaces the headers."""


class Reply(Section):
    """A POST of JSON that the server sends when the job ends. Tests send none."""

    url: Url
    """Must be a public address, unless the server is started with `--allow-host` for it."""
    headers: Headers = Field(default_factory=dict)
    """A credential is written as `secret://name`."""
    body: Json = Field(default_factory=lambda: {name: f"{{{name}}}" for name in _OF_THE_JOB})
    """Its strings may also hold `{result}`, `{status}`, `{branch}` and `{job}`. Without it, it
    has those four."""
    stage: StageReply | None = None
    """Without it, stage sends nothing."""

    def at(self, env: str) -> "Reply | None":
        """Returns what an environment sends, if anything."""
        if env != "stage" or not self.stage:
            return None if env == "stage" else self
        headers = self.headers if self.stage.headers is None else self.stage.headers
        return self.model_copy(update={"url": self.stage.url, "headers": headers, "stage": None})

    def secrets(self) -> list[tuple[str, str]]:
        """Returns each secret's name with the address that it goes to."""
        return [(name, self.url) for name in map(secret_name, self.headers.values()) if name]

    def draft(self, body: Any) -> "ReplyDraft":
        """Takes from a delivery's body what the reply will need. Raises `UnfitBody`."""
        names = set(templates.placeholders([self.url, self.headers, self.body])) - {*_OF_THE_JOB}
        values = templates.values_for(sorted(names), body)
        templates.require_room([self.url, self.headers, self.body], values)
        templates.fill_url(self.url, values | dict.fromkeys(_OF_THE_JOB, "later"))
        return ReplyDraft(self.url, self.headers, self.body, values)


@dataclass(frozen=True)
class ReplyDraft:
    """A reply that waits for its job's end."""

    url: str
    headers: dict[str, str]
    body: dict[str, Any]
    values: dict[str, str]
    format: Literal[1] = 1

    def finished(
        self, *, job: str, status: str, result: str, branch: str
    ) -> tuple[str, dict[str, str], str]:
        """Returns the address, the headers and the body. Raises `UnfitBody`.

        A job's error is not told, since a stranger may read the reply.
        """
        if not (result := result.strip()):
            result = f"The job {job} ended with no answer. Its status is {status}."
        elif status != "passed":  # or a remark on the way would be read as its verdict
            result += f"\n\nThe job {job} stopped before it had finished. Its status is {status}."
        values = self.values | {"job": job, "status": status, "result": result, "branch": branch}
        templates.require_room([self.url, self.headers, self.body], values)
        headers = {name: templates.fill_header(text, values) for name, text in self.headers.items()}
        body = json.dumps(templates.fill_json(self.body, values))
        return templates.fill_url(self.url, values), headers, body


@dataclass(frozen=True)
class Order:
    """What one delivery asks of an agent."""

    task: str
    repo: str
    ref: str
    base: str
    conversation: str
    reply: ReplyDraft | None


class Trigger(Section):
    """Starts a job, on a schedule or at a webhook. In its texts, `{a.b}` is a value of the body."""

    name: Annotated[str, word(1, 64)]
    """Identifies the trigger in its webhook's address and in commands."""
    task: Annotated[Filled, Field(max_length=100_000)]
    """The message that the job starts with."""
    cron: Annotated[str, Field(max_length=200), AfterValidator(check_cron)] | None = None
    """When it fires in production, such as `0 3 * * 1-5`."""
    timezone: Annotated[str, Field(max_length=100), AfterValidator(check_timezone)] = "UTC"
    """The zone of `cron`, such as `Europe/Berlin`."""
    webhook: Webhook | None = None
    """Starts a job for each request to a webhook, instead of on a `cron` schedule."""
    when: dict[Annotated[str, matching(templates.PATH, "a path such as a.b")], Any] = Field(
        default_factory=dict
    )
    """Filters deliveries. Maps a dotted path in the body to its allowed value or values."""
    repo: Template = ""
    """One of `sandbox.repos`. Without it, the first."""
    ref: Template = ""
    """The branch, tag or commit to start from."""
    base: Template = ""
    """The branch that `ref` would be merged into."""
    conversation: Template = ""
    """A template. Deliveries for which it gives the same text continue the same job."""
    max_concurrent: Annotated[int, Field(ge=1, le=100), NUMERIC] = 3
    """How many of a webhook's jobs run at once. The others stay queued."""
    reply: Reply | None = None
    """Sends the job's result somewhere."""

    @field_validator("when")
    @classmethod
    def _single_values(cls, when: dict[str, Any]) -> dict[str, Any]:
        faults = [
            (path, "must be a value or a list of values. For a part of it, write a.b as the key.")
            for path, wanted in when.items()
            if wanted == [] or any(isinstance(each, dict | list) for each in _listed(wanted))
        ]
        if faults:
            raise PartFaults(faults)
        typed: dict[str, Any] = as_json(when)
        return typed

    @model_validator(mode="after")
    def _of_one_kind(self) -> Self:
        if bool(self.cron) == bool(self.webhook):
            raise ValueError("needs either `cron` or `webhook`.")
        faults = [
            (key, f"is only for a trigger with `{kind}`.")
            for key, kind in _ONLY_FOR.items()
            if key in self.model_fields_set and not getattr(self, kind)
        ]
        if faults:
            raise PartFaults(faults)
        try:
            for env in ("prod", "stage") if self.cron else ():
                self._filled({}, env)
        except UnfitBody as error:
            fix = "A `cron` trigger has no body. For braces as text, write {{name}}."
            raise ValueError(f"cannot be filled in. {error} {fix}") from None
        return self

    def fault_in(self, repos: list[str]) -> str:
        """Checks what is written in full of `repo`, `ref` and `base` against `sandbox.repos`."""
        fixed = {key: text for key, text in self._places().items() if "{" not in text}
        try:
            for ref in filter(None, (fixed.get("ref"), fixed.get("base"))):
                check_ref(ref)
            has_repo = choose_repo(fixed["repo"], repos) if "repo" in fixed else bool(repos)
        except RepositoryError as error:
            return str(error)
        if not has_repo and any(self._places().values()):
            return "has `repo`, `ref` or `base`, and no default repository in `sandbox.repos`."
        return ""

    def mismatch(self, body: Any) -> str:
        """Says which part of `when` a body does not match, or "" if it matches."""
        for path, wanted in self.when.items():
            texts = [templates.as_text(each) for each in _listed(wanted)]
            if templates.as_text(templates.value_at(body, path)) not in texts:
                return f"Its {path} is not {' or '.join(text or 'empty' for text in texts)}."
        return ""

    def order(self, body: Any, env: str, repos: list[str]) -> Order:
        """Fills the trigger in from a body, or raises `UnfitBody`."""
        order = self._filled(body, env)
        for key in ("task", "repo", "ref", "base", "conversation"):
            # An empty `ref` would mean the default branch, which is not what was asked for.
            if getattr(self, key) and not getattr(order, key).strip():
                raise UnfitBody(f"The body leaves `{key}` empty.")
        try:
            choose_repo(order.repo, repos)
        except RepositoryError:
            raise UnfitBody("The body makes `repo` none of the agent's sandbox.repos.") from None
        for key in ("ref", "base"):
            try:
                check_ref(getattr(order, key))
            except RepositoryError:
                raise UnfitBody(f"The body makes `{key}` no branch, tag or commit.") from None
        return order

    def _places(self) -> dict[str, str]:
        return {"repo": self.repo, "ref": self.ref, "base": self.base}

    def _filled(self, body: Any, env: str) -> Order:
        texts = {"task": self.task, "conversation": self.conversation, **self._places()}
        values = templates.values_for(templates.placeholders(texts), body)
        templates.require_room(texts, values)
        reply = self.reply and self.reply.at(env)
        draft = reply.draft(body) if reply else None
        return Order(**templates.fill_json(texts, values), reply=draft)


def _listed(wanted: Any) -> list[Any]:
    return wanted if isinstance(wanted, list) else [wanted]


class CaseDelivery(Section):
    """A delivery that a case gives the agent in place of `input`."""

    name: Name
    """One of the spec's triggers."""
    payload: Json = Field(default_factory=dict)
    """The body, which must match the trigger's `when`."""

    def order(self, triggers: list[Trigger], repos: list[str]) -> Order:
        """Returns what production would make of it, or raises `UnfitBody`."""
        names = [each.name for each in triggers]
        if self.name not in names:
            raise UnfitBody(f"There is no trigger '{self.name}'.{did_you_mean(self.name, names)}")
        trigger = triggers[names.index(self.name)]
        if trigger.cron and self.payload:
            raise UnfitBody(f"'{self.name}' is a `cron` trigger. Leave the payload out.")
        if why := trigger.mismatch(self.payload):
            raise UnfitBody(f"The payload does not match the trigger's `when`. {why}")
        return trigger.order(self.payload, "prod", repos)


def secrets_sent(triggers: list[Trigger], *envs: str) -> list[tuple[str, str]]:
    """Returns each secret that a reply carries in these environments, with its address."""
    replies = (each.reply.at(env) for each in triggers if each.reply for env in envs)
    return [use for reply in replies if reply for use in reply.secrets()]


def secrets_needed(triggers: list[Trigger], *envs: str) -> set[str]:
    """Names all the secrets without which triggers cannot work in these environments."""
    signers = (each.webhook.signer(env) for each in triggers if each.webhook for env in envs)
    return {*filter(None, signers), *(name for name, _ in secrets_sent(triggers, *envs))}
