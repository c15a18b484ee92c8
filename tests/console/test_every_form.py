"""Finds every form by following the console's links, and tries each in a tab that goes stale.

A new form is tried with no change here. `tests/support/form_scene.py` has its data and its values.
"""

import re
import traceback
from dataclasses import dataclass
from functools import partial
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect
from starlette.routing import compile_path

from greenroom.platform.storage import tables
from tests.support.browser import press, sign_in, tab
from tests.support.command import wait_until
from tests.support.console import routes
from tests.support.form_scene import CONTENTS, IDENTITIES, still_scene
from tests.support.parts import ROOT
from tests.support.rows import added, all_rows, overwritten, put_back

# The routes that are not tried here, with why no page can overwrite anything through them.
NOT_TRIED = {
    "/sign-in": "it starts a sign-in",
    "/sign-in/cli": "it starts a login",
    "/sign-out": "it ends only its own sign-in",
    "/agents/{slug}/playground": "it starts a run",
    "/agents/{slug}/feedback/{env}": "rating again is meant to replace one's rating",
    "/agents/{slug}/spec/check": "it only reads",
    "/agents/{slug}/spec/review": "it only reads",
    "/agents/{slug}/spec": "the review draws its form; test_stale_forms.py tries it",
    "/agents/{slug}/cases": "a chat fills its form; test_playground.py tries it",
    "/catalog/llm/check": "it only reads",
}
# These change a row that is there, and rightly do so from a page of any age.
NEVER_STALE = {
    "/keys/delete": "a key cannot be edited, and no other gets its id",
    "/approvals/{id}": "what is asked cannot be edited, and only the first answer counts",
    "/agents/{slug}/jobs/{id}/cancel": "it ends that job, however far it has come",
    "/agents/{slug}/tests/{id}/cancel": "it ends that run, however far it has come",
    "/agents/{slug}/jobs/{id}/messages": "it adds a message",
    "/dlp/erase": "it erases whomever it names, and shows nothing of them",
    "/agents/{slug}/runs/{id}/case": "it adds a case to the latest version",
}
# The buttons of forms that start something, and need no field to be filled in for that.
STARTS = {"Fire", "Add to the spec", "Start", "Test and start", "Ask", "Deny", "Decline"}

FIELDS = ":is(input, select, textarea):not([type=hidden], [readonly])"
SEND = "button:not([type=button])"
VALUES = "fields => fields.map(f => f.type === 'checkbox' ? f.checked : f.value)"


@dataclass(frozen=True)
class Found:
    address: str
    place: int  # among the forms of its page
    route: str
    label: str
    dialog: str | None

    def __str__(self):
        return f"'{self.label}' on {self.address}, which posts to {self.route}"


def route_of(known, path):
    return next((route for route, pattern in known.items() if pattern.match(path)), None)


def find_forms(page, platform):
    """One form of each make, from one page of each make for each agent."""
    pages, posts = (
        {path: compile_path(path)[0] for method, path, _ in routes(platform) if method == wanted}
        for wanted in ("GET", "POST")
    )
    found, visited, addresses = {}, set(), ["/"]
    for address in addresses:
        url = urlsplit(address)
        agent = url.path.split("/")[2] if url.path.startswith("/agents/") else ""
        choices = {(k, v) for k, v in parse_qsl(url.query) if k in ("kind", "show", "new", "env")}
        make = route_of(pages, url.path), agent, frozenset(choices)
        if not make[0] or make in visited:
            continue
        visited.add(make)
        status, forms, links = page.evaluate("address => trial.describe(address)", address)
        assert status == 200, address
        addresses += links
        for place, form in enumerate(forms):
            route = route_of(posts, urlsplit(form["action"]).path)
            assert route, f"{address} has a form for {form['action']}, which is no route"
            kind = form["action"] if "{kind}" in route else ""
            make = route, kind, re.sub(r"\d+", "", form["label"]), form["look"], form["names"]
            found.setdefault(make, Found(address, place, route, form["label"], form["dialog"]))
    return list(found.values()), set(posts)


class Trial:
    """Uses one form as a person would."""

    def __init__(self, page, platform, found):
        self.page, self.platform, self.found = page, platform, found
        self.form = page.locator("form[method=post]").nth(found.place)
        self.fields = self.form.locator(FIELDS)
        self.confirm = page.locator("#confirm")
        self.load()

    def load(self):
        self.page.goto(self.found.address)
        self.open()

    def open(self):
        if self.found.dialog:
            self.page.locator(f'[data-opens="{self.found.dialog}"]').click()

    def values(self):
        return self.fields.evaluate_all(VALUES)

    def type(self, number):
        names = {key.removeprefix(f"{self.found.route} "): text for key, text in IDENTITIES.items()}
        given = [number, names, CONTENTS]
        self.fields.evaluate_all("(fields, given) => trial.type(fields, given)", given)

    def send(self):
        """Double-clicks its button, agrees to any question, and returns each answer."""
        self.page.answers.clear()
        self.form.locator(SEND).first.dblclick()

        def ended():
            if self.confirm.is_visible():
                self.confirm.locator("[value=yes]").click()
            return [answer for answer in self.page.answers if "confirm" not in answer]

        wait_until(ended)
        expect(self.page.locator("[aria-busy]")).to_have_count(0)  # or it has left the page
        return ended()

    def send_elsewhere(self):
        """Returns why it was refused, if it was."""
        tests = partial(self.platform.sql, tables.test_runs.select())
        earlier = tests() if self.found.route.endswith("/ship") else None
        self.form.evaluate("form => trial.sendElsewhere(form)")
        if earlier is not None:  # It would wait for a worker.
            wait_until(lambda: len(tests()) > len(earlier))
            return self.page.evaluate("trial.leaveElsewhere()")
        answer = self.page.evaluate("trial.answerElsewhere")
        return answer["html"] if answer.get("refused") else None


def cancelling_discards(trial):
    if not (trial.found.dialog and trial.fields.count()):
        return
    trial.page.answers.clear()
    shown = trial.values()
    for close in (lambda: press(trial.form, "Cancel"), lambda: trial.page.keyboard.press("Escape")):
        trial.fields.evaluate_all("fields => trial.scribble(fields)")
        assert trial.values() != shown
        close()
        expect(trial.form).to_be_hidden()
        trial.open()
        assert trial.values() == shown
    assert trial.page.answers == []


def saving_it_unchanged_changes_nothing(trial):
    if not trial.fields.count() or trial.found.label in STARTS:
        return
    if not trial.form.evaluate("form => form.checkValidity()"):
        return  # The browser sends nothing.
    before = all_rows(trial.platform)
    [answer] = trial.send()
    after = all_rows(trial.platform)
    assert (added(before, after), overwritten(before, after)) == ([], [])
    assert "go" in answer or "Save" not in trial.found.label, answer
    trial.load()


def a_stale_one_overwrites_nothing(trial):
    """If the other tab's change overwrote rows, they come back first: only history tells then."""
    platform, scene = trial.platform, all_rows(trial.platform)
    trial.type(1)
    if refusal := trial.send_elsewhere():  # as by a gate that is shut
        assert all_rows(platform) == scene
        return refusal
    edits = overwritten(scene, theirs := all_rows(platform))
    assert edits or added(scene, theirs), "It changed nothing. It needs values in form_scene.py."
    guarded = edits and trial.found.route not in NEVER_STALE
    if guarded:
        put_back(platform, scene)
    trial.type(2)
    before, typed = all_rows(platform), trial.values()
    [answer] = trial.send()  # so a double click sends once
    after = all_rows(platform)
    if trial.found.route not in NEVER_STALE:
        assert overwritten(before, after) == [], "It lacks `form.showing` or `who.provided`."
    if guarded:
        assert added(before, after) == [] and answer.get("refused")
        expect(trial.page.locator(".note.bad")).to_contain_text(re.compile(r"admin .* UTC"))
    if answer.get("refused") and trial.found.route not in NEVER_STALE:
        assert trial.values() == typed
    if guarded and typed:
        press(trial.page, "Show the latest")
        expect(trial.page.locator(".note.bad")).to_have_count(0)
        assert trial.values() == typed
    put_back(platform, scene)
    return None


@pytest.mark.timeout(900)
def test_every_form(browser, start, model_server, shop):
    with still_scene(start, model_server, shop) as platform, tab(browser, platform.url) as page:
        page.answers = answers = []
        page.expose_function("note", lambda answer: answers.append(answer))
        page.add_init_script(path=ROOT / "tests/support/form_tab.js")
        sign_in(page, platform.token)
        forms, posts = find_forms(page, platform)
        assert posts == {form.route for form in forms} | NOT_TRIED.keys(), "form_scene.py lacks it"
        assert NEVER_STALE.keys() <= posts
        scene, faults, refusals = all_rows(platform), [], {}
        for form in forms:
            if form.route in NOT_TRIED:
                continue
            try:
                trial = Trial(page, platform, form)
                cancelling_discards(trial)
                saving_it_unchanged_changes_nothing(trial)
                refusal = a_stale_one_overwrites_nothing(trial)
                refusals.setdefault((form.route, form.label), []).append(refusal)
            except Exception:  # One run names all that fail.
                faults.append(f"{form}: {traceback.format_exc(limit=3)}")
                put_back(platform, scene)
        assert not faults, "\n".join(faults)
        never_taken = {form: said for form, said in refusals.items() if all(said)}
        assert not never_taken, "It needs values in form_scene.py."
