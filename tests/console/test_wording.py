"""The console's errors use its own words, and the API's keep theirs."""

import ast
import html
import re
from pathlib import Path

from playwright.sync_api import expect

import greenroom.platform
from greenroom.agents.spec import fields
from greenroom.server.console.wording import WORDINGS
from tests.support.browser import press
from tests.support.console import Console

COMMAND = re.compile(r"`greenroom |[ `]--[a-z]")
# Where a message names a command and has no `Cause`, with why that is right.
ONLY_COMMANDS = {
    "agents/sets.py": "to `apply`",
    "backup/": "no page leads there",
    "maintenance/": "no page leads there",
    "storage/migrate.py": "at the start",
    "identity/oidc.py": "for whoever starts the server",
    "identity/sign_ins.py": "to a command",
    "identity/user_tokens.py": "no page mints one",
    "registry/files.py": "only `apply` uploads files",
    "registry/saved_cases.py": "to `apply`",
    "registry/versions.py": "to `apply`",
    "releases/canaries.py": "the field takes only 1 to 99",
    "releases/canary_report.py": "the page then has no canary",
    "releases/second_person.py": "the Deploy tab shows the wait itself",
    "releases/traffic.py": "no page starts one",
    "triggers/webhooks.py": "to the sender",
}


def messages(node):
    """Each text in some code that is no docstring and no field's description."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        yield node.value
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    if not is_docstring and getattr(node, "arg", "") != "description":
        for child in ast.iter_child_nodes(node):
            yield from messages(child)


def test_each_message_that_names_a_command_has_words_for_the_console():
    root, codes, unworded = Path(greenroom.platform.__file__).parent, set(), []
    for file in (*root.rglob("*.py"), Path(fields.__file__)):
        name = file.as_posix().removeprefix(f"{root}/")
        for part in ast.parse(file.read_text()).body:
            causes = re.findall(r"\bCause\('(\w+)'", ast.unparse(part))
            codes.update(causes)
            if not (causes or name.startswith(tuple(ONLY_COMMANDS))):
                unworded += [(name, text) for text in messages(part) if COMMAND.search(text)]
    assert not unworded, "Give it a Cause, and its words in server/console/wording.py."
    assert codes == set(WORDINGS)
    assert not [text for text, _ in WORDINGS.values() if re.search("`|--|_", text)]


def test_an_error_links_to_its_page_for_those_who_may_open_it(platform):
    tool = {"name": "t", "url": "https://example.com", "headers": {"Authorization": "secret://k"}}
    platform.agent("faq", tools=[tool])
    admin, user = (Console(platform.url, each.token) for each in (platform, platform.key("user")))

    def said(console, path, **form):
        return html.unescape(console.post(f"/agents/faq/{path}", **form).json()["html"])

    unstaged = said(user, "jobs", task="Go")
    assert "'faq' is not on stage. Stage it first. <a href=\"/agents/faq/deploy\"" in unstaged
    for console in (admin, user):
        missing = said(console, "deploy", env="stage")
        assert "secret://k: is not in the vault. An admin adds it there." in missing
        assert ('href="/vault"' in missing) == (console is admin)
    for url in ("https://example.com/?key=k", "https://me:k@example.com"):
        assert "API key." in admin.post("/catalog/llm", name="a", base_url=url).json()["html"]
    assert "Run `greenroom deploy faq`" in platform.chat("faq", "Hi", status=503)["detail"]
    assert "`greenroom secrets set k`" in platform.deploy("faq", status=422)["detail"]


def test_a_field_is_named_by_its_label(page, platform, model_server):
    platform.connect(model_server)
    platform.staged("coder", harness={"id": "codex"})
    dialog = page.locator("dialog[open]")
    page.goto("/agents/coder/jobs#add")
    dialog.get_by_label("Task").fill("Go")
    for label, wrong, words in (
        ("Time limit", "1", "Time limit, seconds: must be from 5 to 86400 seconds."),
        ("Files", "../a: b", "Files: '../a' must be the relative path"),
        ("End user", "a\tb", "End user: cannot hold a control character"),
        ("Files", "a: [", "Files: Not valid YAML"),
    ):
        dialog.get_by_label(label).fill(wrong)
        press(dialog, "Start")
        expect(dialog.locator(".note.bad")).to_contain_text(words)
        dialog.get_by_label(label).clear()
    page.goto("/keys#add")
    dialog.get_by_label("Name", exact=True).fill("Reader")
    dialog.get_by_label("Scope").select_option("view")
    dialog.get_by_label("It names end users").check()
    press(dialog, "Create")
    expect(dialog.locator(".note.bad")).to_contain_text("and mints their tokens: needs a key")
    page.goto("/catalog")
    press(page, "Edit")
    dialog.get_by_label("Base URL").fill("http://127.0.0.1:1/v1")
    press(dialog, "Save")
    again = re.compile("API key: is needed again.* Or tick “Remove the stored key”")
    expect(dialog.locator(".note.bad")).to_contain_text(again)
