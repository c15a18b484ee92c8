"""A session's prompts and steps as its log leaves them, after every undo, rewind and redo."""

from dataclasses import dataclass

from greenroom.local.saving.marks import SavedCheckpoint, SavedContext, SavedRedo, SavedRewind
from greenroom.local.saving.store import Log
from greenroom.models.messages import Image, Message, UserMessage
from greenroom.runtime.events import Event, MessageAdded
from greenroom.runtime.history import without_reasoning
from greenroom.runtime.transcript import history, is_prompt, repaired


@dataclass(frozen=True)
class SentPrompt:
    line: int
    text: str
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Step:
    """The time between two checkpoints in which an agent could write."""

    line: int
    prompt: SentPrompt  # the latest as it began
    start: SavedCheckpoint
    end: SavedCheckpoint


@dataclass(frozen=True)
class Rewind:
    line: int
    saved: SavedRewind
    steps: list[Step]  # that it took back
    prompts_before: list[SentPrompt]
    prompts_after: list[SentPrompt]


class Timeline:
    def __init__(self, log: Log) -> None:
        self.prompts: list[SentPrompt] = []  # of the conversation, compacted or not
        self.steps: list[Step] = []  # whose changes stand, in the order in which they were made
        self.all_steps: list[Step] = []
        self.rewinds: list[Rewind] = []  # that can be undone, the latest last
        self._lines = log.lines
        start, prompt = SavedCheckpoint(), SentPrompt(0, "")
        for line, record in log.lines.items():
            match record:
                case MessageAdded(message) if is_prompt(record):
                    images = tuple(part for part in message.parts if isinstance(part, Image))
                    self.prompts.append(SentPrompt(line, message.text, images))
                case SavedCheckpoint():
                    if start.at_work:
                        self.steps.append(step := Step(line, prompt, start, record))
                        self.all_steps.append(step)
                    start, prompt = record, self.prompts[-1] if self.prompts else prompt
                case SavedRewind():
                    self._rewind(line, record)
                case SavedRedo() if self.rewinds:
                    rewind = self.rewinds.pop()
                    self.steps += rewind.steps
                    if self.can_restore_conversation(rewind):
                        self.prompts = list(rewind.prompts_before)

    def can_restore_conversation(self, rewind: Rewind) -> bool:
        """Says whether a rewind of the conversation can be undone without losing a later prompt."""
        return rewind.saved.prompt is not None and self.prompts == rewind.prompts_after

    def messages_before(self, line: int, fingerprint: str) -> list[Message]:
        """Returns the conversation as it was there, for an agent with that fingerprint."""
        earlier = [record for number, record in self._lines.items() if number < line]
        messages, then = history(repaired(each for each in earlier if isinstance(each, Event)))
        contexts = {each for each in earlier if isinstance(each, SavedContext)}
        while messages and isinstance(last := messages[-1], UserMessage) and last.automatic:
            if SavedContext.of(last.text) not in contexts:
                break
            messages.pop()
        return messages if then == fingerprint else without_reasoning(messages)

    def _rewind(self, line: int, saved: SavedRewind) -> None:
        last = self.rewinds[-1].saved if self.rewinds else None
        if last and last.unfinished and last.before == saved.before:
            self.rewinds.pop()
        before, cut, lines = self.prompts, saved.prompt, set(saved.steps)
        self.prompts = [prompt for prompt in before if cut is None or prompt.line < cut]
        taken = [step for step in self.steps if step.line in lines]
        self.steps = [step for step in self.steps if step.line not in lines]
        self.rewinds.append(Rewind(line, saved, taken, before, list(self.prompts)))
