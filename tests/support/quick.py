"""The plugin behind `make quick`, which leaves out the tests that start something slow.

No list names them. Each helper that starts a server, the installed command or a system part calls
`starts` first, and under `--quick` the test ends there. A test that gets past the helpers fails,
in any run.
"""

import os
import shutil
import sys
import threading

import pytest

_LEFT_OUT = "left out of a quick run"
_SLOW_PROGRAMS = {"greenroom", "bwrap", "podman", "docker", "postgres", "chromium", "node", "gitea"}


class _Watch:
    def __init__(self):
        self.quick = False
        self.announcements = 0
        self._announcing_fixtures = set()  # a shared one announces only to its first test
        self._databases, self._programs = [], []

    def notice(self, event, arguments):
        # Other threads may belong to a server that earlier tests share.
        if event == "sqlite3.connect" and threading.current_thread() is threading.main_thread():
            self._databases.append(arguments[0])
        elif event == "subprocess.Popen" and threading.current_thread() is threading.main_thread():
            program = os.fsdecode(arguments[0])
            if os.path.basename(program) in _SLOW_PROGRAMS:
                self._programs.append(shutil.which(program))

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        before = self.announcements
        value = yield
        if self.announcements > before:
            self._announcing_fixtures.add(fixturedef.argname)
        return value

    @pytest.fixture(autouse=True)
    def nothing_slow_starts_unannounced(self, request, tmp_path_factory):
        self._databases.clear()
        self._programs.clear()
        before = self.announcements
        yield
        if self.announcements > before or self._announcing_fixtures & set(request.fixturenames):
            return
        stand_ins = str(tmp_path_factory.getbasetemp())  # a test's own script under such a name
        real = [path for path in self._programs if path and not path.startswith(stand_ins)]
        if started := ", ".join({*real, *(f"the database {name}" for name in self._databases)}):
            advice = "Call `need` or `starts` first, so that a quick run leaves it out."
            pytest.fail(f"The test started {started}. {advice}", pytrace=False)

    def pytest_report_teststatus(self, report):
        """Counts them apart, so that the list of skipped tests stays worth reading."""
        if report.skipped and _LEFT_OUT in str(report.longrepr):
            return "left out", "", ""
        return None


_watch = _Watch()


def starts(what):
    """Says that the test is about to start something slow, which ends it in a quick run."""
    if _watch.quick and "PYTEST_CURRENT_TEST" in os.environ:
        pytest.skip(f"{_LEFT_OUT}: it starts {what}")
    _watch.announcements += 1


@pytest.fixture
def much_git():
    """For the tests of checkpoints and worktrees, each of which runs git dozens of times."""
    starts("many git processes")


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="leave out tests that start slow things")


def pytest_configure(config):
    _watch.quick = config.getoption("--quick")
    config.pluginmanager.register(_watch)
    sys.addaudithook(_watch.notice)
