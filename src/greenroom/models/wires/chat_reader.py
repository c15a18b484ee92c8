"""Reads Chat Completions streams, as the many servers that copy the wire really send them."""

import json
from dataclasses import dataclass, field
from typing import Any

from greenroom.models.calls import parse_arguments
from greenroom.models.failures import event_failure
from greenroom.models.messages import Part, Reasoning, Text, ToolCall
from greenroom.models.model import Delta, Finish
from greenroom.models.wires.wire import Reader

_FINISHES: dict[str, Finish] = {
    "length": "length",
    "model_length": "length",
    "content_filter": "refusal",
}
_MOST_NAME = 1000  # characters
_MOST_LOOKS = 100


@dataclass(slots=True)
class _Call:
    id: str = ""
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    opaque: dict[str, Any] | None = None
    looks: int = 0  # how often the arguments were parsed to see whether they are whole

    def ends_before(self, id: str, name: str, arguments: str) -> bool:
        """Says whether a piece starts another call. Some servers send every call at one index."""
        if not (name and self.name):
            return False
        if id and self.id and id != self.id:
            return True
        if not self.arguments:
            return name != self.name and bool(arguments)
        differs = name != self.name or bool(arguments.strip()) or not id
        if not differs or arguments.lstrip()[:1] not in "{" or self.looks >= _MOST_LOOKS:
            return False
        if self.arguments[-1].rstrip()[-1:] not in "}":
            return False
        self.looks += 1
        return parse_arguments("".join(self.arguments)) is not None


class ChatReader(Reader):
    def __init__(self) -> None:
        super().__init__()
        self._text: list[str] = []
        self._reasoning: list[str] = []
        self._reasoning_field = ""
        self._details: list[dict[str, Any]] = []
        self._detail_texts: dict[tuple[int, str], list[str]] = {}  # by a detail's place and key
        self._calls: list[_Call] = []
        self._by_id: dict[str, _Call] = {}
        self._at_index: dict[int | None, _Call] = {}
        self._refused = False

    def read(self, event: dict[str, Any], deltas: list[Delta]) -> None:
        if choices := event.get("choices"):
            choice = choices[0]
            if delta := choice.get("delta") or choice.get("message"):
                text = delta.get("content")
                if len(delta) > 1 or not text:
                    self._read_the_rest(delta, deltas)
                if isinstance(text, list):
                    text = self._read_chunks(text, deltas)
                if text:
                    self._text.append(text)
                    deltas.append(Delta("text", text))
            if reason := choice.get("finish_reason"):
                if reason in ("error", "insufficient_system_resource"):
                    cause = choice.get("error") or choice.get("native_finish_reason") or reason
                    raise event_failure(event.get("error") or cause)
                self._stop(reason, choice)
        elif event.get("error") or event.get("object") == "error":
            raise event_failure(event)
        elif "x_groq" in event and event["x_groq"].get("error"):
            raise event_failure(event["x_groq"])
        if usage := event.get("usage") or ("x_groq" in event and event["x_groq"].get("usage")):
            self.count(usage, "prompt_tokens", "completion_tokens")

    def _stop(self, reason: str, choice: dict[str, Any]) -> None:
        kind, _, detail = reason.partition(":")  # Gemini adds its own word after a colon
        self.finish = "refusal" if self._refused else _FINISHES.get(kind, "stop")
        native = detail.strip() or str(choice.get("native_finish_reason") or "")
        filters = choice.get("content_filter_results") or {}  # Azure's
        if native == "MALFORMED_FUNCTION_CALL":
            self.finish, self.explanation = "bad_call", "the provider could not parse it"
        elif self._refused:
            self.explanation = "".join(self._text)[:300]
        elif self.finish == "refusal":
            found = [k for k, v in filters.items() if isinstance(v, dict) and v.get("filtered")]
            self.explanation = f"the content filter found {', '.join(found)}" if found else native

    def _read_chunks(self, chunks: list[dict[str, Any]], deltas: list[Delta]) -> str:
        """Reads Mistral's typed content, and returns its text."""
        for chunk in chunks:
            if thought := "".join(each.get("text", "") for each in chunk.get("thinking") or ()):
                self._reasoning.append(thought)
                deltas.append(Delta("reasoning", thought))
        return "".join(chunk.get("text", "") for chunk in chunks)

    def _read_the_rest(self, delta: dict[str, Any], deltas: list[Delta]) -> None:
        for name in ("reasoning_content", "reasoning"):
            if thought := delta.get(name):
                self._reasoning_field = name
                self._reasoning.append(thought)
                deltas.append(Delta("reasoning", thought))
                break
        for detail in delta.get("reasoning_details") or ():
            self._read_detail(detail)
        if refusal := delta.get("refusal"):
            self._refused = True
            self._text.append(refusal)
            deltas.append(Delta("text", refusal))
        for piece in delta.get("tool_calls") or ():
            self._read_call(piece)

    def _read_detail(self, detail: dict[str, Any]) -> None:
        """Adds a piece of reasoning to the block that it continues.

        OpenRouter streams a signed block in pieces, and wants it back whole.
        """
        self.size += len(detail.get("data") or "") + len(detail.get("signature") or "")
        last = self._details[-1] if self._details else {}
        continues = all(last.get(key) == detail.get(key) for key in ("type", "index"))
        if not (last and continues and "data" not in detail):
            self._details.append(last := self.keep(detail))
        for key, value in detail.items():
            if value and key in ("text", "summary"):
                self._detail_texts.setdefault((len(self._details) - 1, key), []).append(value)
            elif value and last.get(key) != value:
                last |= self.keep({key: value})

    def _read_call(self, piece: dict[str, Any]) -> None:
        function = piece.get("function") or {}
        id, name, index = str(piece.get("id") or ""), function.get("name") or "", piece.get("index")
        arguments = function.get("arguments")
        if not isinstance(arguments, str):
            arguments = "" if arguments is None else json.dumps(arguments)
        call = self._at_index.get(index)
        if index is None and self._calls:
            call = self._by_id.get(id, self._calls[-1])
        if call is None or call.ends_before(id, name, arguments):
            call = self._at_index[index] = _Call(self.keep(id))
            self._calls.append(call)
        if id and call.id in ("", id):
            call.id, self._by_id[id] = id, call
        if name != call.name:
            call.name = (call.name + name)[:_MOST_NAME]
            self.size += len(name)
        if arguments:
            call.arguments.append(arguments)
            self.size += len(arguments)
        if (extra := piece.get("extra_content")) and call.opaque != {"extra_content": extra}:
            call.opaque = self.keep({"extra_content": extra})

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        if self._reasoning or self._details:
            name = self._reasoning_field
            opaque: dict[str, Any] | None = {"field": name} if name else None
            for (place, key), pieces in self._detail_texts.items():
                self._details[place][key] = "".join(pieces)
            if self._details:
                opaque = {"field": "reasoning_details", "details": self._details}
            parts.append(Reasoning("".join(self._reasoning), opaque))
        if self._text:
            parts.append(Text("".join(self._text)))
        parts += (ToolCall(c.id, c.name, "".join(c.arguments), c.opaque) for c in self._calls)
        return parts
