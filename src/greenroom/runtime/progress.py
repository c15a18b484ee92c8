"""Notices a run that goes round in circles."""

from collections import Counter
from collections.abc import Sequence

from greenroom.models.messages import AssistantMessage, Message, ToolCall, ToolResult
from greenroom.runtime.toolbox import Toolbox

MOST_FAILURES = 3  # of one call with one error, with no success between
MOST_REPEATS = 10  # turns in a row in which every call, with its result, has been seen before


class RepeatWatch:
    def __init__(self, toolbox: Toolbox) -> None:
        self._toolbox = toolbox
        self._failures: Counter[int] = Counter()
        self._seen: set[int] = set()
        self._repeats = 0

    def recall(self, messages: Sequence[Message], turns: int) -> None:
        """Takes the last turns of a history, which its run took before it was paused."""
        answers = [(n, m) for n, m in enumerate(messages, 1) if isinstance(m, AssistantMessage)]
        for after, answer in answers[-turns:]:
            following = messages[after : after + len(answer.calls)]
            results = [each for each in following if isinstance(each, ToolResult)]
            if results and len(results) == len(answer.calls):
                self.stuck(answer.calls, results)

    def stuck(self, calls: Sequence[ToolCall], results: Sequence[ToolResult]) -> str | None:
        """Takes one turn's calls, and returns why the run must end, if it must."""
        steps = {
            hash((call.name, call.arguments, result.parts)): (call, result)
            for call, result in zip(calls, results, strict=True)
        }
        if all(result.is_error for result in results):
            self._failures.update(steps.keys())
            for key, (call, result) in steps.items():
                if self._failures[key] >= MOST_FAILURES:
                    times = f"failed {MOST_FAILURES} times"
                    return f"the same {call.name} call {times}: {result.text[:300]}"
        else:
            self._failures.clear()
        repeated = self._seen.issuperset(steps) and not any(map(self._toolbox.is_polling, calls))
        self._repeats = self._repeats + 1 if repeated else 0
        self._seen.update(steps)
        if self._repeats >= MOST_REPEATS:
            name = calls[0].name
            return f"it repeated its calls {MOST_REPEATS} times with the same results, last {name}"
        return None
