"""Short ways to ask an agent through the official `openai` and `anthropic` clients."""

import json
from functools import cache

from pydantic import TypeAdapter


def user(text):
    return {"role": "user", "content": text}


def ask(client, messages="Hello", **options):
    messages = [user(messages)] if isinstance(messages, str) else messages
    return client.chat.completions.create(messages=messages, **{"model": "any", **options})


def ask_streamed(client, messages, **options):
    """The completion that the client puts together from the chunks."""
    with client.chat.completions.stream(model="any", messages=messages, **options) as stream:
        return stream.get_final_completion()


def text_of(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)


def anthropic_client(api, slug=None):
    """The official client, which sends its key as `x-api-key`, with no retries."""
    from anthropic import Anthropic

    url = api.gateway(slug)
    return Anthropic(base_url=url, api_key=api.token, max_retries=0, http_client=api.http)


def checked_events(api, path, event_type, **body):
    """A stream's events as they are sent, each checked strictly against the client's type."""
    url = f"{api.url}{path}"
    answer = api.http.post(url, json={"stream": True, **body}, headers=api.headers)
    assert answer.status_code == 200, answer.text
    events = []
    for frame in answer.text.removesuffix("\n\n").split("\n\n"):
        name, data = (line.partition(": ")[2] for line in frame.split("\n"))
        events.append(json.loads(data))
        assert events[-1]["type"] == name
        if name != "error":
            _adapter(event_type).validate_json(data, strict=True)
    return events


_adapter = cache(TypeAdapter)
