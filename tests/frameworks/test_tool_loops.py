"""Each framework's tool loop, or its own main job."""

import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Literal

import pydantic
import pytest

QUESTION = "What is the weather in Oslo?"
RESULT = "It is 4 degrees in Oslo."
SCHEMA = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Oslo", "Rome"]}},
    "required": ["city"],
}
CHAT_TOOLS = [{"type": "function", "function": {"name": "weather", "parameters": SCHEMA}}]


class Report(pydantic.BaseModel):
    city: Literal["Oslo", "Rome"]
    cold: bool


@pytest.fixture
def weather(server):
    """The tool. Its `check` takes the loop's last answer."""
    calls = []

    def weather(city: Literal["Oslo", "Rome"]) -> str:
        """Tells a city's weather."""
        calls.append(city)
        return f"It is 4 degrees in {city}."

    def check(answer):
        assert calls[:1] == ["Oslo"]
        assert answer == RESULT if server.is_scripted else "4 degrees" in answer

    weather.check = check
    return weather


def chat_loop(create, weather):
    messages = [{"role": "user", "content": QUESTION}]
    message = create(messages=messages, tools=CHAT_TOOLS).choices[0].message
    (call,) = message.tool_calls
    result = weather(**json.loads(call.function.arguments))
    messages += [message, {"role": "tool", "tool_call_id": call.id, "content": result}]
    weather.check(create(messages=messages, tools=CHAT_TOOLS).choices[0].message.content)


def test_openai(weather):
    import openai

    with openai.OpenAI() as client:
        chat_loop(lambda **f: client.chat.completions.create(model="any", **f), weather)
        reply = client.responses.parse(model="any", input=QUESTION, text_format=Report)
        assert isinstance(reply.output_parsed, Report)


@pytest.mark.parametrize("provider", ["openai", "hosted_vllm", "anthropic"])
@pytest.mark.parametrize("stream", [False, True])
def test_litellm(server, weather, provider, stream):
    import litellm

    base = f"http://{server.http}" + ("" if provider == "anthropic" else "/v1")

    def create(**fields):
        limit = {"max_tokens": 64} if provider == "anthropic" else {}
        reply = litellm.completion(
            f"{provider}/any", api_base=base, stream=stream, **limit, **fields
        )
        return litellm.stream_chunk_builder(list(reply)) if stream else reply

    chat_loop(create, weather)


def test_anthropic(weather):
    import anthropic

    with anthropic.Anthropic() as client:
        runner = client.beta.messages.tool_runner(
            model="any",
            max_tokens=64,
            messages=[{"role": "user", "content": QUESTION}],
            tools=[anthropic.beta_tool(weather)],
        )
        weather.check("".join(block.text for block in runner.until_done().content))
        asked = {
            "model": "any",
            "max_tokens": 64,
            "messages": [{"role": "user", "content": QUESTION}],
        }
        assert isinstance(
            client.messages.parse(output_format=Report, **asked).parsed_output, Report
        )


async def test_openai_agents(weather):
    import agents

    agent = agents.Agent("Forecaster", tools=[agents.function_tool(weather)])
    weather.check((await agents.Runner.run(agent, QUESTION)).final_output)
    run = agents.Runner.run_streamed(agent, QUESTION, auto_previous_response_id=True)
    assert len([event async for event in run.stream_events()]) > 10
    weather.check(run.final_output)
    reporter = agents.Agent("Reporter", output_type=Report)
    assert isinstance((await agents.Runner.run(reporter, run.to_input_list())).final_output, Report)


@pytest.mark.parametrize("model", ["openai:any", "openai-chat:any", "anthropic:any"])
async def test_pydantic_ai(weather, model):
    import pydantic_ai

    weather.check((await pydantic_ai.Agent(model, tools=[weather]).run(QUESTION)).output)
    async with pydantic_ai.Agent(model, output_type=Report).run_stream(QUESTION) as run:
        assert isinstance(await run.get_output(), Report)


@pytest.mark.parametrize("use_responses_api", [False, True])
def test_langgraph(weather, use_responses_api):
    from langchain_openai import ChatOpenAI
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode, tools_condition

    model = ChatOpenAI(model="any", use_responses_api=use_responses_api)

    def think(state):
        return {"messages": model.bind_tools([weather]).invoke(state["messages"])}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", ToolNode([weather]))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge(
        "tools", "think"
    )
    *_, (_, state) = graph.compile().stream(
        {"messages": [("user", QUESTION)]}, stream_mode=["messages", "values"]
    )
    weather.check(str(state["messages"][-1].text))
    assert isinstance(model.with_structured_output(Report).invoke(state["messages"]), Report)


class Embeddings(BaseHTTPRequestHandler):
    """memshift serves no embeddings, so mem0 keeps its own. These count words."""

    def do_POST(self):
        data = []
        for text in json.loads(self.rfile.read(int(self.headers["Content-Length"])))["input"]:
            words = {hashlib.sha256(word.encode()).digest()[0] for word in text.lower().split()}
            data.append({"index": len(data), "embedding": [float(i in words) for i in range(1536)]})
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"data": data}).encode())


# Its prompt has 8,600 tokens, which is past the real model's own context.
@pytest.mark.parametrize(
    "server", ["scripted", pytest.param("stretched", marks=pytest.mark.slow)], indirect=True
)
def test_mem0(server, tmp_path):
    import mem0

    with HTTPServer(("127.0.0.1", 0), Embeddings) as embedder:
        threading.Thread(target=embedder.serve_forever, daemon=True).start()
        replies = []
        memory = mem0.Memory.from_config(
            {
                "llm": {
                    "provider": "openai",
                    "config": {"response_callback": lambda _, reply, __: replies.append(reply)},
                },
                "embedder": {
                    "provider": "openai",
                    "config": {"openai_base_url": f"http://127.0.0.1:{embedder.server_port}"},
                },
                "vector_store": {
                    "provider": "qdrant",
                    "config": {"path": str(tmp_path / "vectors")},
                },
            }
        )
        memory.add("I am Ana, and I live in Oslo.", user_id="ana")
        assert replies[0].choices[0].message.content.startswith("{")
        if server.is_scripted:
            (found,) = memory.search("Ana lives in", filters={"user_id": "ana"})["results"]
            assert found["memory"] == "Ana lives in Oslo."
        embedder.shutdown()


@pytest.mark.parametrize(
    "example",
    sorted((Path(__file__).parents[2] / "examples").glob("*.py")),
    ids=lambda path: path.stem,
)
def test_an_example_runs(server, example):
    answer = subprocess.run(
        [sys.executable, example], capture_output=True, text=True, check=True
    ).stdout
    assert answer == RESULT + "\n" if server.is_scripted else answer.strip()
