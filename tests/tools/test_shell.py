import asyncio

import psutil
import pytest

from greenroom.tools.workspace.base import OUTPUT_CHARACTERS
from tests.support.command import until
from tests.support.permissions import main_agent, working

# A child that ignores SIGTERM, and a grandchild that leaves the session and is orphaned.
FAMILY = """echo started
(trap '' TERM; echo $BASHPID > a.pid; exec sleep 60) &
(python -c "import os, time; os.setsid(); print(os.getpid(), flush=True); time.sleep(60)" > b.pid &)
wait"""


@pytest.fixture
def rights(tmp_path):
    return main_agent(tmp_path, "bypass-permissions")


@pytest.fixture
async def use(rights):
    async with working(rights) as make:
        yield make


async def family(folder):
    def pids():
        found = [int(text) for file in folder.glob("*.pid") if (text := file.read_text())]
        return found if len(found) == 2 else None

    return await until(pids)


def survivors(pids):
    found = psutil.process_iter(["status"])
    return [each for each in found if each.pid in pids and each.info["status"] != "zombie"]


async def poll(use, wanted):
    """All that BashOutput says, until that holds `wanted`."""
    text = ""
    while wanted not in text:
        text += (await use("BashOutput", bash_id="bash_1")).text + "\n"
        await asyncio.sleep(0.01)
    return text


async def test_both_streams_come_in_order_and_a_failure_is_an_error(use):
    result = await use("Bash", command="echo a; echo b >&2; printf 'c\\377'; exit 3")
    assert (result.is_error, result.text) == (True, "Error: exit status 3\na\nb\nc\ufffd")


async def test_each_command_starts_afresh_with_no_input(use, tmp_path):
    await use("Bash", command="mkdir 'a b'; cd 'a b'; export X=1")
    assert (await use("Bash", command="cat; echo $X$PWD")).text == str(tmp_path)
    assert (await use("Bash", command="pwd", workdir="a b")).text == f"{tmp_path}/a b"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"command": ""}, "bad arguments (command"),
        ({"command": "ls", "timeout": 10**9}, "600000"),
        ({"command": "ls", "workdir": "missing"}, "cannot start a command in missing"),
        ({"command": "ls", "workdir": "a\0"}, "cannot start a command"),
        ({"command": "echo \0"}, "cannot start a command"),
        ({"command": "echo \ud800"}, "bad arguments (command"),
    ],
)
async def test_bad_input_is_explained(use, arguments, says):
    result = await use("Bash", **arguments)
    assert result.is_error and says in result.text


async def test_long_output_keeps_its_ends_and_says_that_it_was_cut(use):
    text = (await use("Bash", command="seq 1000000")).text
    assert text.startswith("1\n2\n") and text.endswith("\n1000000") and "left out" in text
    assert len(text) < OUTPUT_CHARACTERS + 200


async def test_a_timeout_leaves_no_process_and_keeps_the_output(use, tmp_path, monkeypatch):
    # The clock jumps past the limit once the whole family is there, however slow the machine.
    running = asyncio.create_task(use("Bash", command=FAMILY, timeout=500_000))
    pids = await family(tmp_path)
    assert len(survivors(pids)) == 2
    loop = asyncio.get_running_loop()
    monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + 501)
    result = await running
    assert result.text.startswith("Error: the command was killed after 500000 ms")
    assert result.text.endswith("started") and survivors(pids) == []


async def test_cancelling_leaves_no_process(use, tmp_path):
    running = asyncio.create_task(use("Bash", command=FAMILY))
    pids = await family(tmp_path)
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert survivors(pids) == []


async def test_a_command_that_leaves_a_child_returns_and_the_child_ends_with_the_session(rights):
    async with working(rights) as use:
        pid = int((await use("Bash", command="sleep 60 & echo $!")).text)
        assert survivors([pid])
    assert survivors([pid]) == []


async def test_background_output_is_handed_over_once(use, tmp_path):
    line = "echo first; until [ -e go ]; do sleep 0.02; done; echo second; exit 4"
    assert "bash_1" in (await use("Bash", command=line, background=True)).text
    assert (await poll(use, "first")).endswith("bash_1 is running.\nfirst\n")
    (tmp_path / "go").touch()
    rest = await poll(use, "ended with exit status 4")
    assert rest.count("second") == 1 and "first" not in rest
    assert (await use("KillShell", shell_id="bash_1")).text == "bash_1 had already ended."


async def test_a_background_command_can_time_out(use):
    await use("Bash", command="sleep 60", background=True, timeout=1)
    assert "exit status" not in await poll(use, "timed out")


async def test_kill_shell_leaves_no_process(use, tmp_path):
    await use("Bash", command=FAMILY, background=True)
    pids = await family(tmp_path)
    assert (await use("KillShell", shell_id="bash_1")).text == "bash_1 was killed.\nstarted"
    assert survivors(pids) == []


async def test_background_commands_belong_to_one_agent_and_end_with_it(use, rights, tmp_path):
    async with working(rights) as other:
        await other("Bash", command=FAMILY, background=True)
        pids = await family(tmp_path)
        assert "Yours are: none" in (await use("KillShell", shell_id="bash_1")).text
        assert len(survivors(pids)) == 2
    assert survivors(pids) == []
