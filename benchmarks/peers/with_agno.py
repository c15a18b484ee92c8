"""The turn on Agno: one agent for all requests, with no database and no telemetry."""

from agno.agent import Agent, RunEvent
from agno.models.openai.like import OpenAILike

from benchmarks.peers.serving import INSTRUCTIONS, MODEL, MODEL_KEY, MODEL_URL, calculator, serve

agent = Agent(
    model=OpenAILike(id=MODEL, base_url=MODEL_URL, api_key=MODEL_KEY),
    instructions=INSTRUCTIONS,
    tools=[calculator],
    telemetry=False,
)


async def answer(question):
    async for event in agent.arun(question, stream=True):
        if event.event == RunEvent.run_content and event.content:
            yield event.content


if __name__ == "__main__":
    serve(answer)
