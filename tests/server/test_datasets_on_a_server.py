"""A dataset is uploaded, checked, run, compared and exported."""

from greenroom.agents.file_store import reference_to
from greenroom.agents.spec.dataset import write_rows
from tests.support.console import Console
from tests.support.files import upload, upload_folder, write_files
from tests.support.model_server import say
from tests.support.platform import PlatformServer
from tests.support.protocols import mcp_client

SPEC = """\
llm: {connection: main}
tests:
  - {file: data/cases.csv, columns: {input: Question}, expect_contains: '180', min_pass_rate: 0.6}
"""
ROWS = "Question,expect_contains\nHotel?,\nFlight?,400\nAnd a hotel abroad?,\n"
WITH_A_FOLDER = "Question,workspace.dir\nHotel?,shop\n"


def test_from_a_spreadsheet_to_production_and_on_to_another_server(
    greenroom, platform, model_server, tmp_path
):
    write_files(greenroom.cwd, {"a.yaml": SPEC, "data/cases.csv": ROWS, "data/shop/app.py": "1"})
    greenroom.env = platform.env
    platform.connect(model_server)
    assert greenroom("apply", "a.yaml").stdout.startswith("Uploaded 1 file")
    console = Console(platform.url, platform.token)
    assert "tries its cases" in console.get("/agents/a/tests").text
    assert "name: cases.csv" in console.get("/agents/a").text
    model_server.script(*["It is 180."] * 3)
    run = platform.post("/agents/a/test")
    assert run["status"] == "passed"
    assert [each["name"] for each in run["results"] if not each["passed"]] == ["Flight?"]
    platform.post("/agents/a/deploy", {"env": "prod"})

    write_files(greenroom.cwd, {"data/cases.csv": WITH_A_FOLDER})
    assert greenroom("apply", "a.yaml").stdout.startswith("Uploaded 3 files")
    gate = platform.get("/agents/a/gate")
    assert gate["cases_removed"] == ["Flight?", "And a hotel abroad?"]
    assert gate["cases_changed"] == ["Hotel?"]
    assert '-{"name": "Flight?"' in greenroom("diff", "a").stdout
    assert "&#34;name&#34;: &#34;Flight?" in console.get("/agents/a/deploy").text

    greenroom("export", "--output", "out")
    with PlatformServer(tmp_path / "other") as other:
        other.connect(model_server)
        assert greenroom("apply", "out", env=other.env).stdout.startswith("Uploaded 3 files")
        assert other.get("/agents/a/gate")["bundle"] == gate["bundle"]


async def test_rows_outlast_an_assistants_edit_and_a_restore(
    greenroom, platform, model_server, tmp_path
):
    refund = "tools: [{name: refund, method: POST, url: 'https://shop.example/refunds'}]\n"
    rows = "Question,stubs.refund\nHotel?,ok\nTaxi?,ok\n"
    write_files(greenroom.cwd, {"a.yaml": SPEC + refund, "data/cases.csv": rows})
    platform.connect(model_server)
    model_server.respond(lambda seen: say("It is 180."))
    greenroom("apply", "a.yaml", env=platform.env)
    assert platform.get("/agents/a/live-writes")["tools"] == []  # Each row has its own stub.
    async with mcp_client(platform.key("user")) as assistant:
        agent = (await assistant.call_tool("get_agent", {"slug": "a"})).structured_content
        tests = [*agent["spec"]["tests"], {"name": "own", "input": "Hi", "stubs": {"refund": 1}}]
        await assistant.call_tool("design_agent", {"slug": "a", "tests": tests})

    greenroom("backup", "copy", "--with-key", "--data-dir", platform.config.data_dir)
    greenroom("restore", "copy", "--data-dir", tmp_path / "restored")
    with PlatformServer(tmp_path / "restored", token=platform.token) as restored:
        async with mcp_client(restored) as assistant:
            run = (await assistant.call_tool("run_tests", {"slug": "a"})).structured_content
    assert [case["name"] for case in run["results"]] == ["Hotel?", "Taxi?", "own"]
    assert (run["status"], run["warnings"]) == ("passed", [])


def test_the_server_checks_the_rows_that_it_is_sent(platform):
    row = {"name": "first", "input": "Hello."}
    not_mine = upload_folder(platform, {"plan.txt": b"The merger is on Monday."})
    api = platform.key("user")
    for content, entry, cause in (
        (b"input\nHello.\n", {}, "is not a dataset's rows"),
        (write_rows([]), {}, "has no row"),
        (write_rows([]) + b"[\xff\n", {}, "row 1: "),
        (write_rows([{"input": "Hello."}]), {}, "row 1: name: is required"),
        (write_rows([row, row]), {}, "row 2: 'first' is another case's name"),
        (write_rows([row | {"repeat": 0}]), {}, "row 1: repeat: must be at least 1"),
        (write_rows([row | {"workspace": {"dir": "/etc"}}]), {}, "the server reads no path"),
        (write_rows([row | {"workspace": {"dir": not_mine}}]), {}, "has not uploaded"),
        (write_rows([row]), {"columns": {"input": "Question"}}, "does nothing for rows"),
        (write_rows([row]), {"file": "cases.csv"}, "the server reads no path"),
    ):
        upload(api, content)
        spec = {"tests": [{"file": reference_to(content)} | entry]}
        assert cause in api.post("/agents", {"name": "a", "spec": spec}, status=422)["detail"]
