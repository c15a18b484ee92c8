"""Feedback and verdicts, as a caller gives the one and the team reads both."""

from tests.support.command import wait_until
from tests.support.end_users import complete


def answered(api, slug="faq", said="Hello", env="prod", **fields):
    """The id of a new run."""
    messages = [{"role": "user", "content": said}]
    return complete(api, slug, env, messages=messages, **fields).json()["id"]


def feedback(api, run, score=0, slug="faq", env="prod", *, status=200, **fields):
    """The whole response."""
    body = {"run": run, "score": score, **fields}
    response = api.http.post(f"{api.gateway(slug, env)}/feedback", json=body, headers=api.headers)
    assert response.status_code == status, response.text
    return response


def metric(api, name, **labels):
    """The sum of the series that have these labels."""
    lines = api.http.get(f"{api.url}/metrics", headers=api.headers).text.splitlines()
    wanted = [f'{key}="{value}"' for key, value in labels.items()]
    found = (line for line in lines if line.startswith(f"greenroom_{name}"))
    return sum(float(line.split()[-1]) for line in found if all(w in line for w in wanted))


def counts(api, slug="faq", **query):
    """Once all is scored: passed, failed and errors, by monitor, and by None for feedback."""
    wait_until(lambda: not metric(api, "runs_unscored"))
    quality = api.get(f"/agents/{slug}/quality", params=query)
    signals = [*quality["monitors"], quality["feedback"]]
    return {each.get("name"): (each["passed"], each["failed"], each["errors"]) for each in signals}
