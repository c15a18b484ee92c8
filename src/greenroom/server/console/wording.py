"""The console's words for errors whose own message names a command, a flag or a key of the API."""

from dataclasses import replace
from typing import NamedTuple

from greenroom.agents.problems import Problem
from greenroom.platform.errors import Refusal


class Wording(NamedTuple):
    text: str
    page: str = ""  # where it is put right


_DEPLOY = "/agents/{}/deploy"

# By the code of an error's `Cause`. `{}` stands for its subject.
WORDINGS = {
    "not_on_stage": Wording("'{}' is not on stage. Stage it first.", _DEPLOY),
    "not_in_production": Wording("'{}' is not in production. Promote it first.", _DEPLOY),
    "promotion_declined": Wording("{}. Change it, or ask again with a note for the reviewer."),
    "secret_missing": Wording("is not in the vault. An admin adds it there.", "/vault"),
    "secret_cannot_sign": Wording(
        "{}, so it cannot sign these. Use a secret of its own, with no hosts.", "/vault"
    ),
    "key_for_old_address": Wording(
        "is needed again, since a key never follows a changed address. "
        "Or tick “Remove the stored key”."
    ),
    "protocol_of_another": Wording("is not that of {}. Choose that provider, or give a base URL."),
    "changed_since_canary": Wording(
        "'{}' has changed since its canary began. Review it again.", _DEPLOY
    ),
    "canary_ended": Wording(
        "The canary of '{}' ended while the tests ran, and stays ended.", _DEPLOY
    ),
    "no_approval": Wording("This approval is no longer there.", "/approvals"),
    "no_job": Wording("There is no job with this id."),
    "no_run": Wording("There is no run with this id."),
    "no_limit": Wording("This {} has been removed already."),
    "no_such_slug": Wording(
        "there is no agent '{}'. Give the slug that its page shows beside its name."
    ),
    "no_text": Wording("This run has no text: it was not kept, has expired or was erased."),
    "no_run_to_rate": Wording("Only whoever asked can rate an answer, while its run is stored."),
    "no_bundle": Wording("'{}' no longer has that bundle.", _DEPLOY),
    "key_in_address": Wording("must not hold a key in its query. Give it as the API key."),
    "password_in_address": Wording(
        "must not hold a user or password. Use a header with secret://name, or an API key."
    ),
    "job_of_end_user": Wording(
        "This job acts for an end user. A follow-up needs an admin, or a key that may name users."
    ),
}


def worded(error: Refusal | Problem) -> Wording:
    if error.cause is None:
        return Wording(str(error))
    text, page = (part.format(error.cause.subject) for part in WORDINGS[error.cause.code])
    return Wording(str(replace(error, message=text)) if isinstance(error, Problem) else text, page)
