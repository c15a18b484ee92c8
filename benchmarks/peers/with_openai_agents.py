"""The turn on the OpenAI Agents SDK, over Chat Completions and with its tracing off."""

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI
from openai.types.responses import ResponseTextDeltaEvent

from benchmarks.peers.serving import INSTRUCTIONS, MODEL, MODEL_KEY, MODEL_URL, calculator, serve

set_tracing_disabled(True)
agent = Agent(
    name="Calculator",
    model=OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=MODEL_URL, api_key=MODEL_KEY)),
    instructions=INSTRUCTIONS,
    tools=[function_tool(calculator)],
)


async def answer(question):
    run = Runner.run_streamed(agent, question)
    async for event in run.stream_events():
        if event.type == "raw_response_event" and isinstance(event.data, ResponseTextDeltaEvent):
            yield event.data.delta


if __name__ == "__main__":
    serve(answer)
