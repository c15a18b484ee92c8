"""What each wire format provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from greenroom.models.encoding import MOST_EVENT_BYTES, encode
from greenroom.models.failures import too_large
from greenroom.models.messages import Content, Image, Part
from greenroom.models.model import Delta, Finish
from greenroom.models.usage import Usage
from greenroom.models.wires.body import BodyBuilder

NOTHING = "(empty)"  # stands in where a provider refuses blank content
MOST_TOKENS = 10**9  # more than that is no count, and could overflow a sum in the database
_MOST_COST_USD = 10**6
_PART_BYTES = 64  # what an empty part takes


class Reader(ABC):
    """Collects one answer from its events."""

    def __init__(self) -> None:
        self.finish: Finish | None = None  # None until the provider says that it is complete
        self.explanation = ""  # of a refusal or a bad call
        self.ended = False  # nothing more will come
        self.usage: Usage | None = None
        self.cost_usd: float | None = None  # where the provider reports one
        self.size = 0  # characters; `read` adds those that are in no delta, and its caller the rest
        self._kept_bytes = 0

    def keep(self, part: Any) -> Any:
        """Counts a block, item or call that is held until the answer ends, and returns it."""
        self._kept_bytes += _PART_BYTES + len(encode(part))
        if self._kept_bytes > MOST_EVENT_BYTES:
            raise too_large(f"{MOST_EVENT_BYTES >> 20} MiB of parts")
        return part

    def count(self, usage: dict[str, Any], input_key: str, output_key: str) -> None:
        """Reads the usage of one of OpenAI's wires."""
        details = usage.get(f"{input_key}_details") or {}
        prompt, output = _tokens(usage.get(input_key)), _tokens(usage.get(output_key))
        if prompt:  # Gemini bills thinking as output, but counts it only in the total
            output = max(output, _tokens(usage.get("total_tokens")) - prompt)
        read = _tokens(details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens"))
        written = _tokens(details.get("cache_write_tokens"))
        if prompt or output:
            self.usage = Usage(max(prompt, read + written), output, read, written)
        costs = [usage.get("cost")]
        if usage.get("is_byok"):  # then OpenRouter's own figure is only its fee
            costs.append((usage.get("cost_details") or {}).get("upstream_inference_cost"))
        amounts = [c for c in costs if isinstance(c, int | float) and 0 <= c < _MOST_COST_USD]
        if len(amounts) == len(costs):
            self.cost_usd = sum(amounts)

    @abstractmethod
    def read(self, event: dict[str, Any], deltas: list[Delta]) -> None:
        """Appends what a person can see of the event. Raises AttemptFailed for an error event."""

    @abstractmethod
    def parts(self) -> list[Part]: ...


class Wire(NamedTuple):
    body: Callable[[BodyBuilder], Mapping[str, object]]
    reader: Callable[[], Reader]


def _tokens(count: Any) -> int:
    return int(number) if 0 < (number := float(count or 0)) <= MOST_TOKENS else 0


def not_blank(parts: Iterable[Content]) -> list[Content]:
    return [p for p in parts if isinstance(p, Image) or (p.text and not p.text.isspace())]
