import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from greenroom.errors import GreenroomError
from greenroom.platform.core import slow_work
from greenroom.platform.core.operations import changes, reads
from greenroom.platform.errors import Busy, Conflict, TooLarge
from greenroom.platform.registry import bundles
from greenroom.threads import end_if_stopped


def test_it_keeps_no_transaction_open_and_waits_for_no_other_caller(platform):
    begun, release = threading.Event(), threading.Event()

    def held():
        begun.set()
        assert release.wait(60)
        return "done"

    @changes("user")
    def operation(tx):
        tx.audit("slow.work", "once")
        return tx.apart(held)

    other = platform.key("user")
    with ThreadPoolExecutor(1) as pool:
        result = pool.submit(platform.run, operation(platform.actor()))
        try:
            assert begun.wait(60)
            assert other.agent("meanwhile")["version"] == 1
        finally:
            release.set()
    assert result.result() == "done"
    assert [each["action"] for each in platform.get("/audit")].count("slow.work") == 1


def test_work_that_can_wait_is_done_together_and_may_refuse(platform):
    runs = []

    def half(number):
        if number % 2:
            raise GreenroomError("odd")
        return number // 2

    @reads("view")
    def operation(tx):
        runs.append(found := [tx.apart(half, number, meanwhile="later") for number in (2, 4)])
        try:
            tx.apart(half, 3, meanwhile="later")
        except GreenroomError as error:
            found.append(str(error))
        return found

    assert platform.run(operation(platform.actor())) == [1, 2, "odd"]
    assert runs == [["later", "later"], [1, 2, "odd"]]


def test_a_result_for_data_that_has_changed_is_not_used(platform):
    seen = []

    @reads("view")
    def operation(tx):
        seen.append(min(len(seen), 20))
        return tx.apart(str, seen[-1])

    assert platform.run(operation(platform.actor())) == "20"


def test_data_that_never_stops_changing_brings_no_work_into_the_transaction(platform):
    threads = set()

    def work(_):
        threads.add(threading.current_thread().name)

    with pytest.raises(Busy, match="Others keep changing"):
        platform.run(changes("user")(lambda tx: tx.apart(work, object()))(platform.actor()))
    assert threads and not any(name.startswith("database") for name in threads)


def test_the_edits_of_one_key_do_not_overtake_each_other(platform, monkeypatch):
    monkeypatch.setattr(slow_work, "_MOST_RUNS", 2)
    platform.agent("a")
    patches = [{"instructions": str(number)} for number in range(10)]
    with ThreadPoolExecutor(10) as pool:
        saved = pool.map(lambda patch: platform.patch("/agents/a", patch)["version"], patches)
    assert sorted(saved) == list(range(2, 12))


def test_work_with_a_key_is_done_once_and_what_stood_in_for_it_refuses_nothing(platform):
    done = []

    def work(thing):
        done.append(thing)
        return "found"

    @reads("view")
    def operation(tx):
        found = {tx.apart(work, object(), key="same", meanwhile="") for _ in range(3)}
        if found == {""}:
            raise Conflict("There is nothing.")
        return found

    assert platform.run(operation(platform.actor())) == {"found"}
    assert len(done) == 1


def test_a_bundle_past_a_limit_is_refused_before_it_is_parsed(platform, monkeypatch):
    platform.post("/catalog/skills", {"name": "long", "content": "x" * 1000})
    platform.agent("member", skills=["long"], tests=[{"input": "Hi", "stubs": {"a": [1] * 50}}])
    platform.agent("lead", sub_agents=["member"])
    monkeypatch.setattr(bundles, "with_subagents", None)
    monkeypatch.setattr(bundles, "MAX_BUNDLE_BYTES", 1000)
    assert "larger than" in platform.deploy("lead", status=422)["detail"]
    monkeypatch.setattr(bundles, "MAX_BUNDLE_BYTES", 2000)
    monkeypatch.setattr(bundles, "MAX_BUNDLE_VALUES", 50)
    assert "values" in platform.deploy("lead", status=422)["detail"]


def test_it_ends_at_its_time_limit(platform, monkeypatch):
    def endless():
        while True:
            end_if_stopped()

    monkeypatch.setattr(slow_work, "CPU_S", 0.01)
    with pytest.raises(TooLarge, match="Send fewer agents"):
        platform.run(reads("view")(lambda tx: tx.apart(endless))(platform.actor()))
