import pytest

from greenroom.tools.todo import TodoWrite
from greenroom.tools.tool import ToolError
from tests.support.tool_calls import use


async def test_the_model_gets_a_checklist_and_the_front_end_gets_the_items():
    todos = [
        {"content": "Read", "status": "completed"},
        {"content": "Fix", "status": "in_progress"},
        {"content": "Test", "activeForm": "Testing"},
    ]
    output = await use(TodoWrite(), todos=todos)
    assert output.text == "[x] Read\n[>] Fix\n[ ] Test"
    assert output.detail == {"todos": [*todos[:2], {"content": "Test", "status": "pending"}]}
    assert (await use(TodoWrite(), todos=[])).text == "The list is empty."


async def test_an_unknown_status_names_the_item_and_the_choices():
    with pytest.raises(ToolError, match=r"todos\.0\.status.*in_progress"):
        await use(TodoWrite(), todos=[{"content": "Read", "status": "done"}])
