"""The queries behind the console's pages, on both databases."""

import pytest

from greenroom.platform.agents.views import AgentSearch, search_agents
from greenroom.platform.errors import Unauthenticated
from greenroom.platform.identity.sign_ins import first_link, sign_in_by_link, signed_in
from greenroom.platform.releases.test_runs import case_history
from greenroom.platform.runs.run_search import RunFilter, list_runs


def test_the_search_takes_its_words_as_they_are(platform):
    platform.post("/agents", {"name": "100% Helpful", "slug": "faq"})
    platform.staged("desk")
    platform.chat("desk", "Hello")

    def found(words):
        members = platform.run(search_agents(platform.actor(), AgentSearch(q=words)))
        return {m.agent.slug: sum(day.requests for day in m.days if day) for m in members}

    assert found("") == {"desk": 1, "faq": 0}
    assert found("%") == found(" HELP ") == found("fa\0") == {"faq": 0}
    assert found("_") == {}


def test_every_search_ignores_case_and_accents(platform):
    names = {"fr": "Équipe", "ru": "Поддержка", "de": "Straße"}
    for slug, name in names.items():
        platform.post("/agents", {"name": name, "slug": slug})
        platform.post(f"/agents/{slug}/deploy", {"env": "stage"})
        platform.chat(slug, f"For {name}")
    spellings = {"fr": "équipe ÉQUIPE equipe e\u0301quip", "ru": "пОДДЕРЖКА", "de": "STRASSE"}
    for slug, words in spellings.items():
        for word in words.split():
            agents = platform.run(search_agents(platform.actor(), AgentSearch(q=word)))
            runs = platform.run(list_runs(platform.actor(), RunFilter(text=word)))
            assert [each.agent.slug for each in agents] == [run.agent for run in runs] == [slug]


def test_the_grid_has_each_versions_latest_full_run(platform):
    def record(status, **columns):
        results = [{"name": "greets", "status": status}]
        platform.record_test_run("faq", status, results=results, **columns)

    platform.agent("faq")
    record("passed")
    record("failed")
    platform.patch("/agents/faq", {"instructions": "Greet."})
    record("passed")
    record("failed", full=False)
    history = platform.run(case_history(platform.actor(), "faq"))
    assert [run.version for run in history.runs] == [2, 1]
    assert history.cases["greets"] == ["passed", "failed"]


def test_a_link_starts_one_session(platform):
    link = platform.run(first_link(platform.core))
    session = platform.run(sign_in_by_link(platform.core, link))
    assert platform.run(signed_in(platform.core, session, "")).caller.scope == "admin"
    with pytest.raises(Unauthenticated):
        platform.run(sign_in_by_link(platform.core, link))
