"""How a call that waits for approval is shown to its caller, in the protocols that can ask.

Only a caller who may answer is shown the call itself, which may hold what the agent has read.
"""

import json
from typing import Any

from greenroom.models.encoding import mend
from greenroom.platform.runs.approvals import Approval


def question_of(approval: Approval) -> str:
    if not approval.may_answer:
        return mend(f"This call waits for approval by the agent's team: {approval.tool}.")
    return mend(f"This call waits for your approval: {approval.tool} {_arguments(approval)}.")


def facts_of(approval: Approval) -> dict[str, Any]:
    facts: dict[str, str | None] = {
        "approval": approval.id,
        "job": approval.job,
        "askedBy": approval.asked_by,
        "tool": approval.tool,
        "expiresAt": approval.expires_at.isoformat(),
    }
    if approval.may_answer:
        facts |= {
            "arguments": _arguments(approval),
            "reason": approval.reason,
            "diff": approval.diff,
        }
    texts = {name: mend(text) for name, text in facts.items() if text}
    return {**texts, "mayAnswer": approval.may_answer}


def _arguments(approval: Approval) -> str:
    """Returns the arguments as text, since protobuf and JavaScript would round a large number."""
    return json.dumps(approval.arguments, ensure_ascii=False)
