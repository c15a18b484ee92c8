"""Runs in the check's sandbox: has unittest and pytest report their counts. PYTEST_DONT_REWRITE

It loads into every Python that the check starts, so it imports nothing until a runner does.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_REPORT = os.path.join(os.path.dirname(__file__), "report")
_INSIDE = "GREENROOM_INSIDE_A_TEST_RUN"  # a run that a test starts is that test's own affair


def _report(runner: str, *counts: int) -> None:
    """With no counts, it says that the runner has started."""
    if _INSIDE not in os.environ:
        with open(_REPORT, "a", encoding="ascii") as file:
            file.write(" ".join(map(str, (runner, os.getpid(), *counts))) + "\n")


def _watch_unittest(main: "Any") -> None:
    start, run = main.TestProgram.__init__, main.runner.TextTestRunner.run

    def starting(*args: "Any", **options: "Any") -> None:
        _report("unittest")
        start(*args, **options)

    def running(*args: "Any", **options: "Any") -> "Any":
        if _INSIDE in os.environ:
            return run(*args, **options)
        _report("unittest")
        os.environ[_INSIDE] = "1"
        try:
            result = run(*args, **options)
        finally:
            os.environ.pop(_INSIDE, None)
        failed = result.failures + result.errors + result.unexpectedSuccesses
        skipped = result.skipped + result.expectedFailures
        _report("unittest", result.testsRun, len(failed), len(skipped))
        return result

    main.TestProgram.__init__, main.runner.TextTestRunner.run = starting, running


def _watch_pytest(config: "Any") -> None:
    os.environ["PYTEST_PLUGINS"] = __name__


class _PytestCounts:
    def __init__(self) -> None:
        self.ran = self.failed = self.skipped = 0

    def pytest_collectreport(self, report: "Any") -> None:
        self.failed += report.failed
        self.skipped += report.skipped  # an expected failure too

    def pytest_runtest_logreport(self, report: "Any") -> None:
        self.pytest_collectreport(report)
        self.ran += report.when == "call" or (report.when == "setup" and not report.passed)

    def pytest_unconfigure(self) -> None:
        os.environ.pop(_INSIDE, None)
        _report("pytest", self.ran, self.failed, self.skipped)


def pytest_load_initial_conftests(early_config: "Any") -> None:
    os.environ.pop("PYTEST_PLUGINS", None)
    if _INSIDE not in os.environ:
        _report("pytest")
        os.environ[_INSIDE] = "1"
        early_config.pluginmanager.register(_PytestCounts())


_WATCHED = {"unittest.main": _watch_unittest, "_pytest.config": _watch_pytest}


class _AfterImport:
    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if not (watch := _WATCHED.pop(name, None)):
            return None
        from importlib.machinery import PathFinder

        spec: Any = PathFinder.find_spec(name, path)
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), watch(module))
        return spec


def _is_unittest_script(path: str) -> bool:
    """Such a script imports the code under test before it reaches the runner."""
    if not (path.endswith(".py") and os.path.isfile(path)):
        return False
    with open(path, "rb") as script:
        return b"unittest.main(" in script.read()


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterImport)
    if _is_unittest_script(sys.argv[0]):
        _report("unittest")
