"""The turn on Pydantic AI, over Chat Completions and with no instrumentation."""

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from benchmarks.peers.serving import INSTRUCTIONS, MODEL, MODEL_KEY, MODEL_URL, calculator, serve

Agent.instrument_all(False)
agent = Agent(
    OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=MODEL_URL, api_key=MODEL_KEY)),
    instructions=INSTRUCTIONS,
    tools=[calculator],
)


async def answer(question):
    async with agent.run_stream(question) as result:
        # By default it holds text back for 0.1 s at a time, which none of the others does.
        async for text in result.stream_text(delta=True, debounce_by=None):
            yield text


if __name__ == "__main__":
    serve(answer)
