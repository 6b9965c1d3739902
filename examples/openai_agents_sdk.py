"""An agent of the OpenAI Agents SDK with one tool.

pip install openai-agents
OPENAI_BASE_URL=http://127.0.0.1:7480/v1 OPENAI_API_KEY=unused python openai_agents_sdk.py
"""

from agents import Agent, RunConfig, Runner, function_tool


@function_tool  # type: ignore[untyped-decorator]
def weather(city: str) -> str:
    """Tells a city's weather."""
    return f"It is 4 degrees in {city}."


agent = Agent(name="Forecaster", instructions="Use your tool to answer.", tools=[weather])
# The SDK would send its traces to OpenAI, whatever the base URL.
config = RunConfig(tracing_disabled=True)
print(Runner.run_sync(agent, "What is the weather in Oslo?", run_config=config).final_output)
