"""Clients that ask for an end user."""

from urllib.parse import quote


def naming(api, user):
    """The same key, which names a user in the header."""
    named = api.with_token(api.token)
    named.headers["X-Greenroom-User"] = quote(user)
    return named


def browser_of(api, slug, user, **fields):
    """A client with a user token for stage."""
    minted = api.post(f"/agents/{slug}/tokens", {"user": user, "env": "stage", **fields})
    return api.with_token(minted["token"])


def complete(api, slug, env="stage", *, status=200, **fields):
    """Asks by Chat Completions, and gives the whole response."""
    body = {"messages": [{"role": "user", "content": "Hello"}], **fields}
    url = f"{api.gateway(slug, env)}/v1/chat/completions"
    response = api.http.post(url, json=body, headers=api.headers)
    assert status in (None, response.status_code), response.text
    return response
