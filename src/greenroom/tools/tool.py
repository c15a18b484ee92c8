"""What every tool is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from greenroom.errors import GreenroomError
from greenroom.models.messages import FileView, Image
from greenroom.models.model import ToolSpec
from greenroom.policy.actions import Action, Internal
from greenroom.policy.globs import PathGlob

RESULT_LIMIT = 30_000  # characters


class ToolError(Exception):
    """A failure that the model reads. Its text says what to do next."""


class ServerUnreachable(ToolError):
    """No connection to the tool's server could be made, or it broke during the call."""


@dataclass(frozen=True, slots=True)
class ToolOutput:
    text: str
    images: tuple[Image, ...] = ()
    is_error: bool = False
    detail: dict[str, Any] = field(default_factory=dict)  # JSON for front ends, never the model
    view: FileView | None = None

    @classmethod
    def of_error(cls, tool: str, error: Exception) -> "ToolOutput":
        """Words what a tool has raised, for the model."""
        if isinstance(error, ToolError | GreenroomError):
            return cls(str(error), is_error=True)
        text = f"{tool} failed ({type(error).__name__}: {error}). Try another way."
        return cls(text, is_error=True)


@dataclass(frozen=True, slots=True)
class CallContext:
    call_id: str
    # `may_read` and `closed` look at files, so they are called in the workspace's `disk.run`.
    may_read: Callable[[Path], bool] = lambda path: True  # searches leave out what fails this
    because_read_only: bool = False  # see `Allow`
    closed: Callable[[], tuple[PathGlob, ...]] = tuple  # what git must leave out of its output
    views: Callable[[], Iterable[FileView]] = tuple  # what the agent knows of files, oldest first
    result_limit: int = RESULT_LIMIT  # a longer result loses its middle
    resumed: bool = False  # it began in an earlier run. Only a delegation is taken up again.
    user: str | None = None  # the end user, if believed


A = TypeVar("A")


class Tool(ABC, Generic[A]):
    # A turn's calls run at once, except in one lane: there they keep their order, and only
    # neighbours that are both `concurrent` overlap.
    lane: str | None = None
    concurrent: bool = False
    needs_user: bool = False  # It acts for the end user, and is refused where there is none.

    @property
    @abstractmethod
    def spec(self) -> ToolSpec: ...

    @abstractmethod
    def parse(self, arguments: dict[str, Any]) -> A:
        """Reads a call's arguments, and raises `ToolError` for those that do not fit."""

    def action(self, args: A) -> Action:
        return Internal()

    async def preview(self, args: A, context: CallContext) -> str | None:
        """Returns a unified diff of the change, for the person who is asked to approve it.

        A `ToolError` refuses the call, and spares them the question.
        """
        return None

    def is_polling(self, arguments: str) -> bool:
        """Says whether a call that has just run was waiting for a background command."""
        return False

    @abstractmethod
    async def run(self, args: A, context: CallContext) -> ToolOutput: ...

    async def aclose(self) -> None:
        """Ends whatever the tool left running."""


class ToolWrapper(Tool[Any]):
    """Stands around a tool, and forwards all that a subclass does not change."""

    def __init__(self, tool: Tool[Any]) -> None:
        self.tool = tool
        self.lane = tool.lane
        self.concurrent = tool.concurrent
        self.needs_user = tool.needs_user

    @cached_property
    def spec(self) -> ToolSpec:
        return self.tool.spec

    def parse(self, arguments: dict[str, Any]) -> Any:
        return self.tool.parse(arguments)

    def action(self, args: Any) -> Action:
        return self.tool.action(args)

    async def preview(self, args: Any, context: CallContext) -> str | None:
        return await self.tool.preview(args, context)

    def is_polling(self, arguments: str) -> bool:
        return self.tool.is_polling(arguments)

    async def run(self, args: Any, context: CallContext) -> ToolOutput:
        return await self.tool.run(args, context)

    async def aclose(self) -> None:
        await self.tool.aclose()


class Arguments(BaseModel):
    # Built on first use, so a tool that is never offered costs nothing at start-up.
    model_config = ConfigDict(defer_build=True)


M = TypeVar("M", bound=Arguments)


class TypedTool(Tool[M]):
    """A tool whose arguments are a pydantic model."""

    name: ClassVar[str]
    description: str
    arguments: type[M]

    @cached_property
    def spec(self) -> ToolSpec:
        return ToolSpec(self.name, self.description, _schema(self.arguments))

    def parse(self, arguments: dict[str, Any]) -> M:
        try:
            return self.arguments.model_validate(arguments)
        except ValidationError as error:
            faults = "; ".join(
                f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors()
            )
            raise ToolError(f"bad arguments ({faults}). Correct them and call again.") from None


@cache
def _schema(arguments: type[Arguments]) -> dict[str, Any]:
    return arguments.model_json_schema()
