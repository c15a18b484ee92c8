"""TodoWrite."""

from typing import Literal

from pydantic import Field

from greenroom.tools.tool import Arguments, CallContext, ToolOutput, TypedTool

_BOXES = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


class Todo(Arguments):
    content: str = Field(min_length=1)
    status: Literal["pending", "in_progress", "completed"] = "pending"


class TodoArguments(Arguments):
    todos: list[Todo] = Field(max_length=100, description="The whole list; it replaces the last")


class TodoWrite(TypedTool[TodoArguments]):
    name = "TodoWrite"
    description = (
        "Keep a list of steps that the user can see, for work of three steps or more. "
        "Have one in_progress at a time, and mark each completed as soon as it is."
    )
    arguments = TodoArguments

    async def run(self, args: TodoArguments, context: CallContext) -> ToolOutput:
        rows = [f"{_BOXES[todo.status]} {todo.content}" for todo in args.todos]
        return ToolOutput("\n".join(rows) or "The list is empty.", detail=args.model_dump())
