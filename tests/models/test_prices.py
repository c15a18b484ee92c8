import json
import subprocess
import sys
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data import providers

from greenroom import folders
from greenroom.models.connection import Connection
from greenroom.models.price_book import PriceBook
from greenroom.models.price_list import facts_of
from greenroom.models.prices import Price
from greenroom.models.usage import Usage
from tests.support.model_calls import ask
from tests.support.model_server import Turn

OPENAI = Connection("openai")


@pytest.mark.parametrize("vendor", ["openai", "anthropic", "deepseek", "google"])
def test_costs_agree_with_genai_prices_across_tiers_dates_and_hours(vendor):
    [provider] = [p for p in providers if p.id == vendor]
    moments = [datetime(2025, 3, 1, 2, tzinfo=UTC), datetime(2026, 12, 1, 18, tzinfo=UTC)]
    compared = 0
    for model in provider.models:
        facts = facts_of(model)
        for at in moments:
            for prompt in (5_000, 200_000, 400_000):
                counts = {"input_tokens": prompt, "output_tokens": 700}
                counts |= {"cache_read_tokens": 3_000, "cache_write_tokens": 1_000}
                cost = facts.priced(Usage(**counts), at).cost_usd
                if cost is not None:
                    usage = genai_prices.Usage(**counts)
                    listed = model.calc_price(usage, provider, genai_request_timestamp=at)
                    assert cost == pytest.approx(float(listed.total_price)), model.id
                    compared += 1
    assert compared >= 12


async def test_a_reply_is_priced_by_the_vendors_list(client, server, wire):
    name = "claude-sonnet-4-5" if wire == "messages" else "gpt-4o"
    server.script(Turn("Hi", usage=(1000, 100), cached=(400, 0)))
    model = client.model(server.connection(wire), name)
    usage = genai_prices.Usage(input_tokens=1000, output_tokens=100, cache_read_tokens=400)
    listed = genai_prices.calc_price(usage, name)
    assert (await ask(model)).reply.usage.cost_usd == pytest.approx(float(listed.total_price))
    assert model.context_window == listed.model.context_window


async def test_a_connections_own_figures_win(client, server):
    own = server.connection(price_in_per_mtok=2, price_out_per_mtok=0, context_window=4096)
    server.script(Turn("Hi", usage=(500_000, 100)))
    model = client.model(own, "gpt-4o")
    assert (await ask(model)).reply.usage.cost_usd == 1
    assert (model.context_window, await client.price(own)) == (4096, Price(2, 0))


async def test_half_a_price_is_completed_from_the_list_or_unknown(client):
    half = Connection("lab", price_in_per_mtok=1)
    listed = await client.price(OPENAI, "gpt-4o")
    assert await client.price(half, "gpt-4o") == Price(1, listed.output)
    assert await client.price(half, "unheard-of") is None


async def test_the_address_decides_whose_list_applies(client):
    router = Connection("router", base_url="https://openrouter.ai/api/v1")
    assert await client.price(router, "anthropic/claude-sonnet-4.5")
    assert await client.price(Connection("ollama", base_url="http://box/v1"), "gpt-4o") is None


def look_up_in_a_new_process():
    code = """
import sys
from greenroom.models.connection import Connection
from greenroom.models.price_book import PriceBook
for vendor, name in ("deepseek", "deepseek-chat"), ("openai", "unheard-of"):
    print(PriceBook().facts_now(Connection(vendor, vendor), name))
print("genai_prices" in sys.modules)
"""
    *facts, imported = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    return facts, imported == "True"


def test_a_repeat_run_never_imports_the_price_list():
    facts, imported = look_up_in_a_new_process()
    assert imported and "Price(" in facts[0] and "prices=()" in facts[1]
    assert look_up_in_a_new_process() == (facts, False)


@pytest.mark.parametrize("change", [{}, {"source": "an older release"}, {"format": 99}])
def test_stored_answers_last_until_an_upgrade(change):
    PriceBook().facts_now(OPENAI, "gpt-4o")
    path = folders.cache_dir() / "model-facts.json"
    stored = json.loads(path.read_text())
    next(iter(stored["models"].values()))["context_window"] = 7
    path.write_text(json.dumps(stored | change))
    assert (PriceBook().facts_now(OPENAI, "gpt-4o").context_window == 7) == (not change)


@pytest.mark.parametrize("damage", ["", "[]", '{"format": 1}', None])
def test_a_damaged_or_unwritable_cache_only_costs_time(damage):
    folder = folders.cache_dir()
    folder.parent.mkdir()
    if damage is None:
        folder.write_text("a file where the folder belongs")
    else:
        folder.mkdir()
        (folder / "model-facts.json").write_text(damage)
    assert PriceBook().facts_now(OPENAI, "gpt-4o").price()
