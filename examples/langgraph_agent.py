"""LangChain's agent, which is a LangGraph graph, with one tool.

pip install langchain langchain-openai
OPENAI_BASE_URL=http://127.0.0.1:7480/v1 OPENAI_API_KEY=unused python langgraph_agent.py
"""

from langchain.agents import create_agent


def weather(city: str) -> str:
    """Tells a city's weather."""
    return f"It is 4 degrees in {city}."


agent = create_agent("openai:any", tools=[weather], system_prompt="Use your tool to answer.")
state = agent.invoke({"messages": [{"role": "user", "content": "What is the weather in Oslo?"}]})
print(state["messages"][-1].text)
