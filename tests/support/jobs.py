"""Jobs for tests: one on a bare runner, and what tests of a server's jobs share."""

import asyncio
import json
import threading
from contextlib import contextmanager
from types import SimpleNamespace

from greenroom.models.messages import UserMessage
from greenroom.runtime.call import Call, CallWorkspace, Repo
from greenroom.runtime.events import Notice
from greenroom.runtime.served.job_log import JobLog
from greenroom.runtime.served.jobs import check_job, job_status
from tests.support.command import wait_until
from tests.support.served import Site


async def run_job(
    runner, bundle, env, task, files=None, timeout_s=None, listener=None, on_log=None
):
    """Runs a job's call with no server, and gives what the job would report."""
    files = check_job(bundle, task, files, timeout_s, Repo())
    log, warnings = JobLog(on_log), []

    def hear(event):
        log.hear(event)
        if isinstance(event, Notice):
            warnings.append(event.text)
        if listener:
            listener(event)

    workspace = CallWorkspace(files, log=log.write, job="job_test")
    call = Call([UserMessage.of(task)], workspace=workspace, timeout_s=timeout_s)
    answer = await runner.run(bundle, env, call, hear)
    changes = answer.changes
    return SimpleNamespace(
        status=job_status(answer),
        result=answer.text,
        error=answer.reason,
        diff=(changes and changes.diff) or "",
        files_changed=list(changes.paths) if changes else [],
        logs=log.text,
        turns=answer.turns,
        tokens_in=answer.usage.input_tokens,
        tokens_out=answer.usage.output_tokens,
        cost_usd=answer.usage.cost_usd,
        warnings=warnings,
    )


def stopped(api, id):
    """The job, once it has ended or is waiting."""
    wait_until(lambda: api.get(f"/jobs/{id}")["status"] not in ("queued", "running"))
    return api.get(f"/jobs/{id}")


def answer(api, approval, decision="allow", *, status=200, **fields):
    return api.post(f"/approvals/{approval['id']}", {"decision": decision, **fields}, status=status)


@contextmanager
def open_shop():
    """A `Site` on a thread of its own, which outlives the servers of a test."""
    loop = asyncio.new_event_loop()

    async def start():
        return await Site().__aenter__()

    (thread := threading.Thread(target=loop.run_forever)).start()
    site = asyncio.run_coroutine_threadsafe(start(), loop).result()
    try:
        yield site
    finally:
        asyncio.run_coroutine_threadsafe(site.__aexit__(), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()


def refunder(shop, **spec):
    """The spec of an agent whose `refund`, a POST, needs approval, and whose `look_up` does not."""
    amount = {"type": "object", "properties": {"amount": {"type": "integer"}}}
    tools = [
        {"type": "http", "name": name, "description": name, "parameters": amount}
        | {"method": "POST", "url": f"{shop.url}/{name}"}
        for name in ("refund", "look_up")
    ]
    return {
        "llm": {"connection": "main"},
        "tools": tools,
        "permissions": {"ask": ["refund"]},
    } | spec


def posted(shop):
    """Each request as its tool and its amount."""
    sent = zip(shop.requests, shop.bodies, strict=True)
    return [(request.path[1:], json.loads(body)["amount"]) for request, body in sent]
