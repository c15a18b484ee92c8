"""Puts a caller's conversation together, in whichever protocol's words it came."""

from collections import Counter
from collections.abc import Sequence

from greenroom.agents.problems import Problem
from greenroom.models.messages import (
    AssistantMessage,
    Content,
    Message,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
)
from greenroom.platform.errors import Malformed
from greenroom.runtime.call import Attachment
from greenroom.server.gateway import reading


class ConversationBuilder:
    """Collects a request's messages, and refuses a tool call or a result that lacks the other.

    A provider would refuse it too, and the fault would then seem to be the agent's.
    """

    def __init__(self, field: str, result: str, earlier: Sequence[Message] = ()) -> None:
        self.messages = list(earlier)
        self.files: list[Attachment] = []  # those since the agent last spoke
        self._field, self._result = field, result  # the protocol's words, for errors
        self._system: list[str] = []
        self._given = len(earlier)
        self._saying: list[Text | ToolCall] = []  # the parts of an answer that may still go on
        self._has_spoken = False
        self._unanswered = Counter[str]()  # some models give all their calls one id
        for message in earlier:
            if message.role == "tool":
                self._settle(message.call_id)
            elif message.role == "assistant":
                self._has_spoken, self._unanswered = True, Counter(c.id for c in message.calls)

    @property
    def system(self) -> str:
        return "\n\n".join(self._system)

    def instruct(self, text: str) -> None:
        if text:
            self._system.append(text)

    def remind(self, text: str) -> None:
        """Adds system text. Once the agent has spoken it stays in its place.

        In the prompt it would void the provider's cache of all that came before.
        """
        if not self._has_spoken or self._unanswered:
            self.instruct(text)
        elif text:
            self._add(UserMessage.of(text, automatic=True))

    def attach(self, filename: str, mime_type: str | None, data_base64: str) -> Text:
        """Takes a file, and returns the text that stands for it in its message."""
        self.files.append(file := reading.attachment(filename, mime_type, data_base64))
        return reading.mention(file.filename)

    def ask(self, parts: Sequence[Content]) -> None:
        self._require_results()
        self._add(UserMessage(tuple(parts)))

    def say(self, parts: Sequence[Text | ToolCall], *, joins: bool = False) -> None:
        """Adds an answer. If it `joins`, it is the rest of one that comes right before it."""
        if not (joins and self._saying):
            self._require_results()
            if not parts:
                return
            self._add()
        self._has_spoken = True
        self._saying += parts
        for part in parts:
            if isinstance(part, ToolCall):
                self._unanswered[part.id] += 1
        self.files.clear()

    def answer(self, result: ToolResult, *at: str | int) -> None:
        if not self._settle(result.call_id):
            fault = "answers no call of the assistant's last message."
            raise Malformed.of(Problem.at((self._field, *at), fault))
        self._add(result)

    def finish(self) -> None:
        self._require_results()
        self._add()
        if not self.messages and self._system:  # as chat UIs ask for a conversation's title
            self.messages, self._system = [UserMessage.of(self.system)], []
        if len(self.messages) == self._given:
            raise Malformed.of(Problem(self._field, "must hold a message from the user."))

    def _add(self, *messages: Message) -> None:
        """Ends the answer that was going on, and adds what follows it."""
        if self._saying:
            self.messages.append(AssistantMessage(tuple(self._saying)))
            self._saying = []
        self.messages += messages

    def _settle(self, call_id: str) -> bool:
        """Takes a call off those that wait for a result, and says whether it was among them."""
        if (waiting := self._unanswered.pop(call_id, 0)) > 1:
            self._unanswered[call_id] = waiting - 1
        return bool(waiting)

    def _require_results(self) -> None:
        if self._unanswered:
            fault = f"has no {self._result} for the call '{min(self._unanswered)[:100]}'."
            raise Malformed.of(Problem(self._field, fault))
