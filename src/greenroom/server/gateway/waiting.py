"""How a call that waits for approval is shown to its caller, in the protocols that can ask."""

import json
from typing import Any

from greenroom.models.encoding import mend
from greenroom.platform.runs.approvals import Approval


def question_of(approval: Approval) -> str:
    who = "your approval" if approval.may_answer else "approval by the agent's team"
    return mend(f"This call waits for {who}: {approval.tool} {_arguments(approval)}.")


def facts_of(approval: Approval) -> dict[str, Any]:
    facts = {
        "approval": approval.id,
        "job": approval.job,
        "askedBy": approval.asked_by,
        "tool": approval.tool,
        "arguments": _arguments(approval),
        "reason": approval.reason,
        "diff": approval.diff,
        "expiresAt": approval.expires_at.isoformat(),
    }
    texts = {name: mend(text) for name, text in facts.items() if text}
    return {**texts, "mayAnswer": approval.may_answer}


def _arguments(approval: Approval) -> str:
    """As text, because protobuf and JavaScript would round a large number."""
    return json.dumps(approval.arguments, ensure_ascii=False)
