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


def _write(*words: object) -> None:
    if _INSIDE not in os.environ:
        with open(_REPORT, "a", encoding="utf-8", errors="replace") as file:
            file.write(" ".join(map(str, words)) + "\n")


def _report(runner: str, *counts: int) -> None:
    """Reports a runner's counts or, with none, that it has started."""
    _write(runner, os.getpid(), *counts)


def _passed_over() -> "set[str]":
    with open(os.path.join(os.path.dirname(__file__), "passed-over"), "rb") as file:
        return set(os.fsdecode(file.read()).split("\0"))


class _Files:
    def __init__(self) -> None:
        self._counts: dict[str, tuple[int, int]] = {}

    def count(self, path: object, ran: int = 0, marked: int = 0) -> None:
        if path:
            before = self._counts.get(str(path), (0, 0))
            self._counts[str(path)] = (before[0] + ran, before[1] + marked)

    def report(self) -> None:
        for path, counts in self._counts.items():
            _write("file", *counts, os.path.abspath(path))


def _is_marked(*holders: object) -> bool:
    marks = ("__unittest_skip__", "__unittest_expecting_failure__")
    return any(getattr(holder, mark, False) for holder in holders for mark in marks)


def _file_of(test: object) -> "str | None":
    return getattr(sys.modules.get(type(test).__module__), "__file__", None)


def _unittest_files(result: "Any") -> _Files:
    files = _Files()
    for test in getattr(result, "greenroom_started", ()):
        if type(test).__module__ == "unittest.loader":  # it stands in for a module, by name
            name = test._testMethodName.replace(".", "/") + ".py"
            paths = (os.path.join(folder, name) for folder in sys.path)
            files.count(next(filter(os.path.isfile, paths), None))
        else:
            files.count(_file_of(test), ran=1)
    for test, _ in result.skipped + result.expectedFailures:
        method = getattr(test, getattr(test, "_testMethodName", ""), None)
        if _is_marked(test, method):
            files.count(_file_of(test), marked=1)
    return files


def _watch_unittest(main: "Any") -> None:
    start, run = main.TestProgram.__init__, main.runner.TextTestRunner.run
    results = main.runner.result.TestResult
    start_test = results.startTest
    loader, passed_over = main.loader.TestLoader, _passed_over()
    find = loader._find_test_path

    def finding(self: object, path: str, *args: "Any", **options: "Any") -> "Any":
        if _INSIDE not in os.environ and os.path.abspath(path) in passed_over:
            return None, False
        return find(self, path, *args, **options)

    def starting_test(result: "Any", test: object) -> None:
        vars(result).setdefault("greenroom_started", []).append(test)
        start_test(result, test)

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
        if result.shouldStop and not failed:  # It was ended early, and so has no counts.
            return result
        skipped = result.skipped + result.expectedFailures
        _report("unittest", result.testsRun, len(failed), len(skipped))
        _unittest_files(result).report()
        return result

    main.TestProgram.__init__, main.runner.TextTestRunner.run = starting, running
    results.startTest, loader._find_test_path = starting_test, finding


def _watch_pytest(config: "Any") -> None:
    os.environ["PYTEST_PLUGINS"] = __name__


class _PytestCounts:
    def __init__(self, config: "Any") -> None:
        self.ran = self.failed = self.skipped = 0
        self._config = config
        self._files = _Files()
        self._items: dict[str, Any] = {}
        self._waiting: set[str] = set()
        self._interrupted = False

    def pytest_itemcollected(self, item: "Any") -> None:
        self._items[item.nodeid] = item

    def pytest_collection_finish(self, session: "Any") -> None:
        if not self._config.option.collectonly:
            self._waiting = {item.nodeid for item in session.items}

    def pytest_runtest_logfinish(self, nodeid: str) -> None:
        self._waiting.discard(nodeid)

    def pytest_keyboard_interrupt(self) -> None:  # also `pytest.exit`, with any status
        self._interrupted = True

    def pytest_collectreport(self, report: "Any") -> None:
        self.failed += report.failed
        self.skipped += report.skipped  # an expected failure too
        if not report.passed:
            self._files.count(self._config.rootdir.join(report.fspath))

    def pytest_runtest_logreport(self, report: "Any") -> None:
        self.pytest_collectreport(report)
        ran = report.when == "call" or (report.when == "setup" and not report.passed)
        self.ran += ran
        marked = report.skipped and self._marked(report)
        self._files.count(self._config.rootdir.join(report.fspath), ran, marked)

    def _marked(self, report: "Any") -> bool:
        if not (item := self._items.get(report.nodeid)):
            return False
        marks = ["skip", "skipif"] if report.when == "setup" else []
        marks += ["xfail"] if hasattr(report, "wasxfail") else []
        holders = (getattr(item, name, None) for name in ("cls", "obj"))
        return any(map(item.get_closest_marker, marks)) or _is_marked(*holders)

    def pytest_unconfigure(self) -> None:
        os.environ.pop(_INSIDE, None)
        if (self._interrupted or self._waiting) and not self.failed:
            return  # It was ended early, and so has no counts.
        _report("pytest", self.ran, self.failed, self.skipped)
        self._files.report()


class _PytestPassingOver:
    def __init__(self) -> None:
        self._paths = _passed_over()

    def pytest_ignore_collect(self, collection_path: object) -> "bool | None":
        return str(collection_path) in self._paths or None


def pytest_load_initial_conftests(early_config: "Any") -> None:
    os.environ.pop("PYTEST_PLUGINS", None)
    if _INSIDE not in os.environ:
        _report("pytest")
        os.environ[_INSIDE] = "1"
        early_config.pluginmanager.register(_PytestCounts(early_config))
        if hasattr(early_config, "stash"):  # Before pytest 7, the hook has other arguments.
            early_config.pluginmanager.register(_PytestPassingOver())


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
    """Says whether a script calls `unittest.main`.

    Such a script imports the code under test before it reaches the runner.
    """
    if not (path.endswith(".py") and os.path.isfile(path)):
        return False
    with open(path, "rb") as script:
        return b"unittest.main(" in script.read()


if __name__ == "sitecustomize":
    sys.meta_path.insert(0, _AfterImport)
    if _is_unittest_script(sys.argv[0]):
        _report("unittest")
