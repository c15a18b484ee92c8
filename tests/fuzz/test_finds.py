"""The fuzzer's seeds, and each input that has shown a fault, named after its target."""

from pathlib import Path

import pytest

from tests.fuzz.targets import TARGETS

FINDS = sorted(Path(__file__).with_name("finds").iterdir())


@pytest.mark.parametrize("name", TARGETS)
def test_the_seeds(name):
    for seed in TARGETS[name].seeds:
        TARGETS[name].check(seed)


@pytest.mark.parametrize("path", FINDS, ids=lambda path: path.name)
def test_a_find(path):
    TARGETS[path.name.partition("-")[0]].check(path.read_bytes())
