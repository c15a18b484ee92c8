"""What the console and its page of the docs tell people to run, run."""

import html
import os
import re
import shutil
import subprocess

from greenroom.platform.registry.examples import FOLDER
from tests.support.console import Console
from tests.support.console_scene import play
from tests.support.parts import PARTS, need
from tests.support.quick import starts


def test_every_snippet_of_the_connect_tab_calls_the_agent(platform, repo, greenroom):
    path = f"{PARTS / 'data/greenroom/sandbox/node/bin'}:{os.environ['PATH']}"
    need("node", node := shutil.which("node", path=path))
    platform.agent("faq")
    platform.promote("faq")
    page = Console(platform.url, platform.token).get("/agents/faq/connect").text
    found = re.findall(r"<figcaption>(\w+).*?<pre.*?>(.*?)</pre>", page, re.DOTALL)
    snippets, key = {title: html.unescape(code) for title, code in found}, platform.key("invoke")
    authority = platform.env.get("SSL_CERT_FILE")  # of the proxy, if there is one
    trusting = ("SSL_CERT_FILE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS") if authority else ()
    trust = dict.fromkeys(trusting, authority)
    for program, titles, token in (
        (["sh", "-c"], ["curl"], key.token),
        (["sh", "-ec"], ["Terminal"], platform.key("user").token),
        (["python", "-c"], ["Python", "Responses", "Messages"], key.token),
        ([node, "--input-type=module", "-e"], ["JavaScript"], key.token),
    ):
        code, variables = "\n".join(map(snippets.pop, titles)), trust | {"GREENROOM_TOKEN": token}
        printed = subprocess.check_output([*program, code], env=os.environ | variables, text=True)
        assert printed.count("[mock:faq] Hello") == len(titles), printed
    repo.write(".mcp.json", snippets.pop("An"))
    greenroom("trust", "--yes")
    listed = greenroom("mcp", "list", env=trust | {"GREENROOM_TOKEN": key.token}).stdout
    assert "1 tool" in listed, listed
    assert not snippets


def test_an_example_is_tested_with_no_server(model):
    starts("the installed command")
    model.respond(play)
    command = ["greenroom", "test", FOLDER / "policy-qa.yaml", "-m", "openai/scripted"]
    assert "4 passed" in subprocess.check_output(command, cwd=os.environ["HOME"], text=True)
