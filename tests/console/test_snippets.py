"""What the console and its page of the docs tell people to run, run."""

import html
import os
import re
import subprocess

from greenroom.platform.registry.examples import FOLDER
from tests.support.console import Console
from tests.support.console_scene import play
from tests.support.quick import starts


def test_the_connect_tabs_snippets_call_the_agent(platform):
    platform.staged("faq")
    page = Console(platform.url, platform.token).get("/agents/faq/connect").text
    snippets = dict(re.findall(r"<figcaption>(\w+).*?<pre.*?>(.*?)</pre>", page, re.DOTALL))
    env = os.environ | {"GREENROOM_TOKEN": platform.key("invoke").token}
    for program, titles in (("sh", ["curl"]), ("python", ["Python", "Responses", "Messages"])):
        code = html.unescape("\n".join(snippets[title] for title in titles))
        printed = subprocess.check_output([program, "-c", code], env=env, text=True)
        assert printed.count("[mock:faq] Hello") == len(titles), printed


def test_an_example_is_tested_with_no_server(model):
    starts("the installed command")
    model.respond(play)
    command = ["greenroom", "test", FOLDER / "policy-qa.yaml", "-m", "openai/scripted"]
    assert "4 passed" in subprocess.check_output(command, cwd=os.environ["HOME"], text=True)
