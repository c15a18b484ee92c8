import pytest

from greenroom.models.names import is_for_chat, takes_tools


@pytest.mark.parametrize(
    ("name", "chats", "tools"),
    [
        ("gpt-4o-mini", True, True),
        ("gpt-4o-search-preview", True, False),
        ("Qwen3-Embedding-8B", False, False),
        ("gpt-4o-transcribe", False, False),
        ("dall-e-3", False, False),
        ("model\x1b[2J", False, False),
    ],
)
def test_what_a_name_suggests(name, chats, tools):
    assert (is_for_chat(name), takes_tools(name)) == (chats, tools)
