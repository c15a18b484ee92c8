"""Fuzzes one parser with atheris: python -m tests.fuzz.run NAME [libFuzzer's flags]

An input that fails, or takes over five seconds, is saved in tests/fuzz/finds/, where it is a test.
"""

import random
import re
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["greenroom"], enable_loader_override=False):
    from tests.fuzz.targets import TARGETS

HERE = Path(__file__).parent
VALUE = re.compile(rb'(?<=[:\[,] )("(?:[^"\\\n]|\\.)*"|[\w.-]+|\[[^\[\]\n]*\]|\{[^{}\n]*\})')
OTHERS = [
    *b'null true 0 -1 1.5 1e999 NaN "" [] {} [1] [null] [[]] [{}] ["a"] {"a":1}'.split(),
    *(rb'"\ud83d"', rb'"\u0000"', b"9" * 400),
]


def mutate(data, most, seed):
    """Half the time it swaps a value for one of another type, which bytes alone seldom do."""
    chance = random.Random(seed)
    if chance.random() < 0.5 and (values := list(VALUE.finditer(data))):
        start, end = chance.choice(values).span()
        return (data[:start] + chance.choice(OTHERS) + data[end:])[:most]
    return atheris.Mutate(data, most)


def main(program, name, *flags):
    target, corpus = TARGETS[name], HERE.parents[1] / ".cache/fuzz" / name
    corpus.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(target.seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    own = [f"-artifact_prefix={HERE}/finds/{name}-", "-timeout=5", "-max_len=6000"]
    atheris.Setup([program, *own, *flags, str(corpus)], target.check, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv)
