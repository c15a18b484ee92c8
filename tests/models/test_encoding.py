import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from greenroom.models.encoding import EventParser


@given(
    texts=st.lists(st.text(), max_size=5),
    newline=st.sampled_from(["\n", "\r\n"]),
    indent=st.sampled_from([None, 1]),
    space=st.sampled_from(["", " "]),
    size=st.integers(1, 50),
)
def test_events_survive_any_framing_and_any_cuts(texts, newline, indent, space, size):
    events = [{"text": text} for text in texts]
    lines = [": keep-alive", ""]
    for event in events:
        data = json.dumps(event, ensure_ascii=False, indent=indent).split("\n")
        lines += ["event: x", "id: 1", *(f"data:{space}{line}" for line in data), ""]
    stream = newline.join([*lines, "data: [DONE]", "", ""]).encode()
    parser = EventParser()
    parsed = [e for at in range(0, len(stream), size) for e in parser.feed(stream[at : at + size])]
    assert parsed == events and parser.done


def test_a_line_that_never_ends_is_refused():
    parser = EventParser()
    with pytest.raises(ValueError, match="larger than 16 MiB"):
        for _ in range(17):
            parser.feed(b"x" * 2**20)
