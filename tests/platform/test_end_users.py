"""What is kept for one end user, on each database: notes, jobs and approvals."""

from tests.support.console import Console
from tests.support.end_users import browser_of, complete, naming
from tests.support.jobs import answer, refunder, stopped
from tests.support.model_server import call

NOTHING = "No note matches."


def test_each_user_has_notes_of_their_own(platform, model_server, greenroom):
    platform.connect(model_server)
    case = {"name": "asks", "input": "Tea?", "user": "customer-17", "expect_contains": "ok"}
    spec = {"llm": {"connection": "main"}, "memory": {"scope": "user"}, "tests": [case]}
    assert not platform.staged("faq", **spec)["warnings"]
    platform.promote("faq")
    one, other = (browser_of(platform, "faq", f"customer-{n}", env="prod") for n in (17, 18))

    def use(api, tool, **arguments):
        model_server.script(call(f"memory__{tool}", **arguments), "ok")
        complete(api, "faq", "prod", user="customer-17")
        return model_server.requests[-1].results[0]

    use(one, "remember", content="green tea")
    assert use(other, "recall", query="tea") == NOTHING
    use(other, "remember", content="green tea")
    use(other, "remember", content="mint tea")
    assert use(one, "recall", query="tea") == use(platform, "recall", query="tea") == "- green tea"

    model_server.script(call("memory__recall", query="tea"), "ok")
    assert platform.key("user").post("/agents/faq/test", {"models": "prod"})["status"] == "passed"
    assert model_server.requests[-1].results == [NOTHING]

    listed = greenroom("memory", "ls", "--user", "customer-18", "--json", env=platform.env).json
    assert [note["content"] for note in listed] == ["mint tea", "green tea"]
    platform.delete("/memory?env=prod", status=422)
    greenroom("memory", "clear", "--user", "customer-18", "--prod", env=platform.env)
    assert [note["user"] for note in platform.get("/memory")] == ["customer-17"]


def test_a_job_stays_its_users_on_another_worker_and_in_follow_ups(start, model_server, shop):
    spec = refunder(shop, approvals={"by": "caller"})
    spec["tools"][0]["url"] = f"{shop.url}/{{caller.user}}/refund"
    spec["tools"][1]["headers"] = {"X-User": "id={caller.user}"}
    with start() as first:
        first.connect(model_server)
        first.staged("clerk", **spec)
        backend = first.key("invoke", names_users=True)
        tokens = [browser_of(backend, "clerk", f"customer-{n}") for n in (17, 18)]
        model_server.script(call("refund", amount=5), "Refunded.")
        job = complete(tokens[0], "clerk").json()["greenroom"]["job"]

    with start(token=first.token) as admin:
        mine, theirs, backend = (admin.with_token(api.token) for api in (*tokens, backend))
        (approval,) = mine.get("/approvals")
        assert (approval["user"], approval["user_believed"]) == ("customer-17", True)
        assert "customer-17" in Console(admin.url, admin.token).get("/approvals").text
        assert theirs.get("/approvals") == [] and backend.get("/approvals") == [approval]
        answer(theirs, approval, status=403)
        theirs.get(f"/jobs/{job}", status=403)
        answer(mine, approval)
        assert stopped(mine, job)["result"] == "Refunded."

        more = (f"/jobs/{job}/messages", {"message": "And the order?"})
        theirs.post(*more, status=403)
        admin.key("user").post(*more, status=403)  # It would act as a user whom it cannot name.
        naming(admin, "customer-18").post(*more, status=409)
        model_server.script(call("look_up", amount=1), "Found.")
        assert backend.post(*more)["result"] == "Found."

        refund, look_up = shop.requests
        assert (refund.path, look_up.headers["X-User"]) == ("/customer-17/refund", "id=customer-17")
        assert [run["user"] for run in admin.get("/runs")] == ["customer-17"] * 3

        model_server.script("One.", "Two.")
        once = {"Idempotency-Key": "same"}
        ids = [
            naming(admin, user).post("/agents/clerk/job", {"task": "Go"}, headers=once)["id"]
            for user in ("customer-17", "customer-18", "customer-17")
        ]
        assert ids[0] == ids[2] != ids[1]
