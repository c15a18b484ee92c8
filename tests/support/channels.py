"""One message to an agent in production, by each way in."""

from tests.support.console import Console
from tests.support.end_users import naming
from tests.support.gateway import user
from tests.support.protocols import said

CHANNELS = ("openai", "responses", "messages", "agui", "a2a", "mcp", "chat", "console", "job")


def send(admin, slug, channel, text, end_user, **more):
    """Asks as the admin, for an end user, and returns the whole response."""
    api, url = naming(admin, end_user), admin.gateway(slug, "prod")
    thread = {"threadId": "t", "runId": "r", "tools": [], "context": [], "state": {}}
    message = {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": text}]}
    rpc = {"jsonrpc": "2.0", "id": 1}
    tool = {"name": slug, "arguments": {"message": text}}
    if channel == "console":
        form = {"env": "prod", "input": text, "user": end_user}
        return Console(admin.url, admin.token).post(f"/agents/{slug}/playground", **form)
    address, body = {
        "openai": (f"{url}/v1/chat/completions", {"messages": [user(text)]}),
        "responses": (f"{url}/v1/responses", {"input": text}),
        "messages": (f"{url}/v1/messages", {"max_tokens": 99, "messages": [user(text)]}),
        "agui": (f"{url}/agui", thread | {"messages": [said(text)], "forwardedProps": {}}),
        "a2a": (f"{url}/a2a", rpc | {"method": "SendMessage", "params": {"message": message}}),
        "mcp": (f"{url}/mcp", rpc | {"method": "tools/call", "params": tool}),
        "chat": (f"{api.url}/api/agents/{slug}/chat", {"message": text, "env": "prod"}),
        "job": (f"{api.url}/api/agents/{slug}/job", {"task": text, "env": "prod"}),
    }[channel]
    headers = api.headers | {"Accept": "application/json, text/event-stream", "A2A-Version": "1.0"}
    response = api.http.post(address, json=body | more, headers=headers)
    assert response.status_code == 200, f"{channel}: {response.text}"
    return response


def said_in(run):
    """A run's conversation as (role, text) for each part, with a call's arguments as its text."""
    return [
        (message["role"], part.get("text", part.get("arguments")))
        for message in run["conversation"]["messages"]
        for part in message["parts"]
    ]
