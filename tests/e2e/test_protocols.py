"""What Responses and Anthropic's Messages make of thoughts, memories and errors."""

import json

import anthropic
import openai
import pydantic
import pytest
from support.clients import http, note
from support.processes import run
from support.real_templates import real_template
from support.scripted_engine import scripted_worker

SCRIPT = (
    "<think>\nI need the card.\n</think>\n\nOne moment.\n<tool_call>\n"
    '{"name": "find", "arguments": {"z": 89441000301234567891, "a": "é"}}\n</tool_call>'
)
ARGUMENTS = {"z": 89441000301234567891, "a": "é"}
REPLAYED = (
    "assistant\n<think>\nI need the card.\n</think>\n\nOne moment.\n<tool_call>\n"
    '{"name": "find", "arguments": {"z": 89441000301234567891, "a": "é"}}\n</tool_call><|im_end|>\n'
    "<|im_start|>user\n<tool_response>\nfound\n</tool_response>"
)
QUESTION = {"role": "user", "content": "Find it."}


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with scripted_worker(tmp_path_factory.mktemp("qwen"), real_template("Qwen3-0.6B")) as worker:
        worker.engine.script = SCRIPT
        yield worker


def test_responses_have_an_item_for_each_part_and_take_them_back_in_three_ways(worker):
    fields = {"model": "any", "tools": [{"type": "function", "name": "find", "parameters": {}}]}
    with openai.OpenAI(base_url=f"http://{worker.http}/v1", api_key="unused") as client:
        events = list(
            client.responses.create(
                input=[QUESTION], instructions="Be brief.", stream=True, **fields
            )
        )
        for number, event in enumerate(events):
            pydantic.TypeAdapter(openai.types.responses.ResponseStreamEvent).validate_python(
                event.to_dict()
            )
            assert event.sequence_number == number
        response = events[-1].response
        thought, text, call = response.output
        assert [e.item for e in events if e.type == "response.output_item.done"] == response.output
        assert (thought.content[0].text, text.content[0].text) == (
            "I need the card.",
            "One moment.",
        )
        assert json.loads(call.arguments) == ARGUMENTS
        assert response.usage.output_tokens_details.reasoning_tokens > 0
        assert client.responses.retrieve(response.id).output == response.output

        result = {"type": "function_call_output", "call_id": call.call_id, "output": "found"}
        references = [{"type": "item_reference", "id": item.id} for item in response.output]
        for history in [
            {"input": [result], "previous_response_id": response.id},
            {"input": [QUESTION, *response.output, result]},
            {"input": [QUESTION, *references, result]},
        ]:
            client.responses.create(**history, **fields)
            assert "user\nFind it.<|im_end|>\n<|im_start|>" + REPLAYED in worker.engine.prompt
            assert "Be brief." not in worker.engine.prompt

        cut = client.responses.create(input="Find it.", max_output_tokens=30, **fields)
        assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")
        assert [item.type for item in cut.output] == ["reasoning", "message"]


def test_anthropics_blocks_stream_and_go_back_as_they_came(worker):
    fields = {"model": "any", "max_tokens": 2000, "tools": [{"name": "find", "input_schema": {}}]}
    thinking = {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    with anthropic.Anthropic(base_url=f"http://{worker.http}", api_key="unused") as client:
        with client.messages.stream(messages=[QUESTION], **thinking, **fields) as stream:
            streamed = stream.get_final_message()
        for message in streamed, client.messages.create(messages=[QUESTION], **thinking, **fields):
            thought, text, call = message.content
            assert (thought.thinking, text.text, call.input) == (
                "I need the card.",
                "One moment.",
                ARGUMENTS,
            )
        result = {"type": "tool_result", "tool_use_id": call.id, "content": "found"}
        history = [
            QUESTION,
            {"role": "assistant", "content": message.content},
            {"role": "user", "content": [result]},
        ]
        unasked = client.messages.create(messages=history, **fields)
        assert REPLAYED in worker.engine.prompt
        assert worker.engine.prompt.endswith("<think>\n\n</think>\n\n")
        assert [block.type for block in unasked.content] == ["text", "tool_use"]
        assert [model.id for model in client.models.list()] == [unasked.model] == ["model"]


@pytest.mark.parametrize(
    ("path", "field", "last"),
    [
        ("/v1/chat/completions", "messages", '"type":"server_error"'),
        ("/v1/responses", "input", '"status":"failed"'),
        ("/v1/messages", "messages", '"type":"overloaded_error"'),
    ],
)
def test_a_failure_within_a_stream_is_its_last_event(worker, monkeypatch, path, field, last):
    monkeypatch.setattr(worker.engine, "finish_reason", "abort")
    response = http(worker, "POST", path, json={field: [QUESTION], "stream": True})
    assert last in response.text.strip().split("\n\n")[-1]


@pytest.mark.parametrize(
    ("path", "body", "place"),
    [
        ("/v1/responses", {"input": "a", "tools": [{"type": "web_search"}]}, "tools[0].type"),
        ("/v1/responses", {"input": "a", "background": True}, "background"),
        (
            "/v1/responses",
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0].type",
        ),
        (
            "/v1/messages",
            {"messages": [QUESTION], "tools": [{"type": "bash_20250124", "name": "bash"}]},
            "tools[0].type",
        ),
        (
            "/v1/messages",
            {"messages": [{"role": "user", "content": [{"type": "image"}]}]},
            "messages[0].content[0].type",
        ),
        ("/v1/completions", {"prompt": "a", "suffix": "b"}, "suffix"),
        ("/v1/completions", {"prompt": [512]}, "prompt"),
    ],
)
def test_what_cannot_be_honoured_is_refused_by_its_place(worker, path, body, place):
    response = http(worker, "POST", path, json=body)
    assert response.status_code == 400
    assert response.json()["error"]["message"].startswith(place + " ")
    assert ("type" in response.json()) == (path == "/v1/messages")


def test_memory_parts_and_options_work_in_each_chat_protocol(serve, api, user, notes):
    for name, text in enumerate(notes):
        api.put(user, str(name), text)
    api.warm(user, *notes)
    for turn, (path, field, owner) in enumerate(
        [
            ("/v1/chat/completions", "messages", {"user": user, "max_tokens": 1}),
            ("/v1/responses", "input", {"user": user, "max_output_tokens": 1}),
            ("/v1/messages", "messages", {"metadata": {"user_id": user}, "max_tokens": 1}),
        ]
    ):
        parts = [note(id=str((turn + i) % 4)) for i in range(4)] + [
            {"type": "text", "text": "Who?"}
        ]
        body = {
            field: [{"role": "user", "content": parts}],
            "memshift": {"method": "shift"},
        } | owner
        report = http(serve, "POST", path, json=body).json()["memshift"]
        assert (report["chunk_hits"], report["guard"]["setting"]) == (4, "unguarded")
        assert report["repaired_tokens"] > 40


def test_anthropics_key_header_and_a_served_name(tier, tiny, tmp_path):
    keys = tmp_path / "keys.json"
    key = run("key", "add", "--keys", keys, "--tenant", "acme").stdout.strip()
    server = tier.start(
        "serve", "--random-weights", "--keys", keys, "--served-model-name", "ours", model=tiny
    )
    body = {"messages": [QUESTION], "max_tokens": 1}
    assert (
        http(server, "POST", "/v1/messages", json=body, headers={"x-api-key": key}).json()["model"]
        == "ours"
    )
    refused = http(server, "POST", "/v1/messages", json=body, headers={"x-api-key": "wrong"})
    assert (refused.status_code, refused.json()["error"]["type"]) == (401, "authentication_error")
