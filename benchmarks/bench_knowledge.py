"""A search over 10,000 documents against one over 100, and the tokens that a question takes.

To run it small: `python -m benchmarks.bench_knowledge DOCUMENTS WORDS_IN_EACH`.
"""

import asyncio
import random
import sqlite3
import sys
import time
from contextlib import closing
from functools import partial
from itertools import accumulate

from benchmarks.measure import clean_folder, least, report
from greenroom.agents.file_store import MemoryFiles
from greenroom.models.messages import UserMessage
from greenroom.models.tokens import estimate_tokens
from greenroom.runtime.call import Call
from greenroom.runtime.served.knowledge import FrozenKnowledge
from greenroom.runtime.served.runner import Runner
from greenroom.tools.knowledge.stems import Stemmer
from greenroom.tools.knowledge.tools import HITS
from greenroom.tools.tool import CallContext
from tests.support.files import add_folder
from tests.support.model_server import ModelServer
from tests.support.model_turns import call, say
from tests.support.served import FakeHost, bundle_of

FEW, QUESTIONS, SECTION_WORDS, VOCABULARY = 100, 100, 150, 100_000
COMMON = """the of and to a in is that for it with as on be are by this or from at an if you not can
have will when what how do i my there we which does get need about"""
ASKED = (
    "what is the {} for a {} if i have {} in the {}",
    "how do i get {} when there is {} on my {}",
    "can we {} the {} with a {} or does it need to be {} by {}",
    "what do you do about {} and {}",
)


class Corpus:
    """Documents whose words follow Zipf's law, and of which each also has a subject of its own."""

    def __init__(self, documents, words_in_each):
        self.random = chance = random.Random(1)
        syllables = [a + b for a in "bcdfghklmnprtvz" for b in "aiou"]
        made = ("".join(chance.choices(syllables, k=2 + (n > 2000))) for n in range(VOCABULARY))
        self.common = set(COMMON.split())
        self.words = list(dict.fromkeys([*COMMON.split(), *made]))
        self.weights = list(accumulate(1 / rank for rank in range(1, len(self.words) + 1)))
        self.sections = {}
        for number in range(documents):
            subject = chance.choices(self.words[200:20_000], k=12)
            self.sections[f"{number % 50}/{number}.md"] = [
                (
                    chance.sample(subject, 2),
                    self._draw(SECTION_WORDS - 6) + chance.sample(subject, 6),
                )
                for _ in range(words_in_each // SECTION_WORDS)
            ]

    def files(self, count):
        return {
            path: "".join(f"## {' '.join(title)}\n\n{' '.join(body)}.\n\n" for title, body in parts)
            for path, parts in list(self.sections.items())[:count]
        }

    def question(self, count):
        """Asks in one section's words, and half of the time with one word that is not its own."""
        path = self.random.choice(list(self.sections)[:count])
        _, body = self.random.choice(self.sections[path])
        words = self.random.sample([word for word in body if word not in self.common], 5)
        form = self.random.choice(ASKED)
        if form.count("{}") > 2 and self.random.random() < 0.5:
            words[0] = next(word for word in self._draw(100) if word not in self.common)
        return form.format(*words) + "?", path

    def _draw(self, count):
        return self.random.choices(self.words, cum_weights=self.weights, k=count)


async def search_all(tool, questions):
    """Returns the processor time of one search, and how often it found the question's file."""
    started, found = time.process_time(), 0
    for question, path in questions:
        output = await tool.run(tool.parse({"query": question}), CallContext("call"))
        found += f"] {path}" in output.text
    return (time.process_time() - started) / len(questions), found


def rank_everything(index, questions):
    """Does the same with FTS5's ranking of every passage that has any of the words."""
    best = f"SELECT rowid FROM search WHERE search MATCH ? ORDER BY rank LIMIT {HITS}"
    started, found = time.process_time(), 0
    with closing(sqlite3.connect(index)) as db, closing(Stemmer()) as stemmer:
        for question, path in questions:
            any_word = " OR ".join(f'"{stem}"' for stem in set(stemmer.stems(question)))
            paths = db.execute(f"SELECT path FROM passages WHERE id IN ({best})", [any_word])
            found += (path,) in paths.fetchall()
    return (time.process_time() - started) / len(questions), found


async def most_tokens(files, folder, cache, questions):
    """Counts both of a question's requests: the one that searches, and the one that answers."""
    with ModelServer() as server:
        server.respond(
            lambda seen: say("So.") if seen.turn else call("knowledge__search", query=seen.last)
        )
        spec = {"instructions": "Answer from your documents.", "knowledge": [folder]}
        bundle = bundle_of(spec, connection=server.connection())
        async with Runner(FakeHost(), files=files, cache=cache) as runner:
            for question, _ in questions:
                await runner.run(bundle, "prod", Call([UserMessage.of(question)]))
        assert all("[1] " in seen.last for seen in server.requests[1::2])
        sizes = [estimate_tokens(seen.raw.decode()) for seen in server.requests]
    return max(map(sum, zip(sizes[::2], sizes[1::2], strict=True)))


def main(many=10_000, words_in_each=1650):
    corpus, files = Corpus(many, words_in_each), MemoryFiles()
    with clean_folder() as cache, asyncio.Runner() as loop:
        knowledge, jobs = FrozenKnowledge(files, cache / "knowledge"), []
        for count in (FEW, many):
            folder = add_folder(files, texts := corpus.files(count))
            search, _ = knowledge.tools([folder])
            questions = [corpus.question(count) for _ in range(QUESTIONS)]
            started = time.monotonic()
            loop.run(search_all(search, questions[:1]))
            took_s, size = time.monotonic() - started, sum(map(len, texts.values()))
            print(f"{count:,} documents of {size / 2**20:.0f} MB are indexed in {took_s:.1f} s.")
            jobs.append(partial(search_all, search, questions))
        (few_s, _), (many_s, found) = least(*(lambda job=job: loop.run(job()) for job in jobs))
        detail = f"{many_s * 1e3:.2f} ms against {few_s * 1e3:.2f} ms"
        report(f"A search over {many:,} documents, to {FEW}", many_s / few_s, 3, detail=detail)
        index = max(cache.glob("knowledge/*/index.db"), key=lambda file: file.stat().st_size)
        all_s, by_all = rank_everything(index, questions)
        print(
            f"It finds the file of {found} of {QUESTIONS} questions, in an index of "
            f"{index.stat().st_size >> 20} MB. Ranking every match finds {by_all}, "
            f"in {all_s * 1e3:.0f} ms each."
        )
        tokens = loop.run(most_tokens(files, folder, cache, questions[:20]))
        report("The largest question", tokens, 5000, unit=" tokens")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
