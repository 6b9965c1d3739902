"""An agent of Pydantic AI with one tool.

pip install pydantic-ai
OPENAI_BASE_URL=http://127.0.0.1:7480/v1 OPENAI_API_KEY=unused python pydantic_ai_agent.py
"""

from pydantic_ai import Agent


def weather(city: str) -> str:
    """Tells a city's weather."""
    return f"It is 4 degrees in {city}."


agent = Agent("openai:any", instructions="Use your tool to answer.", tools=[weather])
print(agent.run_sync("What is the weather in Oslo?").output)
