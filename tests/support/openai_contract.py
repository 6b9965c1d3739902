"""What every worker owes the official client, whichever engine decodes.

A test class inherits these, and gives them a `worker` fixture.
"""

import json
import math

import openai
import pytest
from support.clients import eventually, metric

WEATHER = {
    "name": "weather",
    "parameters": {
        "type": "object",
        "properties": {"city": {"type": "string", "maxLength": 12}},
        "required": ["city"],
    },
}
TOOLS = [{"type": "function", "function": f} for f in (WEATHER, WEATHER | {"name": "time"})]


def said(text):
    return {"role": "user", "content": text}


def asked_for(*cities):
    """An exchange from which a small model learns to make the same calls."""
    calls = [
        {
            "id": city,
            "type": "function",
            "function": {"name": "weather", "arguments": json.dumps({"city": city})},
        }
        for city in cities
    ]
    return [
        said(f"Weather in {' and '.join(cities)}?"),
        {"role": "assistant", "content": None, "tool_calls": calls},
        *({"role": "tool", "tool_call_id": city, "content": "sun"} for city in cities),
        {"role": "assistant", "content": "Sunny."},
    ]


TWO_CALLS = [
    *asked_for("Rome", "Oslo"),
    *asked_for("Lima", "Bern"),
    said("Weather in Paris and Berlin?"),
]


def calls_of(message):
    return [(c.function.name, json.loads(c.function.arguments)) for c in message.tool_calls or []]


class OpenAiContract:
    @pytest.fixture
    def client(self, worker):
        url = f"http://{worker.http}/v1"
        with openai.OpenAI(base_url=url, api_key="unused", max_retries=0) as client:
            yield client

    @pytest.fixture
    def ask(self, client):
        def ask(messages, **fields):
            messages = [said(messages)] if isinstance(messages, str) else messages
            fields = {"temperature": 0, "max_completion_tokens": 12} | fields
            return client.chat.completions.create(model="any", messages=messages, **fields)

        return ask

    def test_a_stream_adds_up_to_the_whole_reply(self, client, ask):
        fields = {"logprobs": True, "top_logprobs": 3, "max_completion_tokens": 8}
        whole = ask("Tell me a story.", **fields)
        openai.types.chat.ChatCompletion.model_validate(whole.to_dict())
        chunks = list(
            ask("Tell me a story.", stream=True, stream_options={"include_usage": True}, **fields)
        )
        for chunk in chunks:
            openai.types.chat.ChatCompletionChunk.model_validate(chunk.to_dict())
        *parts, last = chunks
        choices = [chunk.choices[0] for chunk in parts]
        assert choices[0].delta.role == "assistant"
        assert "".join(c.delta.content or "" for c in choices) == whole.choices[0].message.content
        assert choices[-1].finish_reason == whole.choices[0].finish_reason == "length"
        assert (last.choices, last.usage.completion_tokens) == ([], 8)
        assert last.usage.total_tokens == whole.usage.total_tokens
        streamed = [t.token for c in choices if c.logprobs for t in c.logprobs.content]
        assert streamed == [t.token for t in whole.choices[0].logprobs.content]
        assert [model.id for model in client.models.list()] == [whole.model]

    def test_logprobs_spell_the_answer_and_end_where_a_stop_string_begins(self, ask):
        (choice,) = ask("What is the capital of France?", logprobs=True, top_logprobs=20).choices
        tokens = choice.logprobs.content
        assert choice.finish_reason == "stop"
        assert bytes(b for t in tokens for b in t.bytes).decode() == choice.message.content
        for token in tokens:
            values = [other.logprob for other in token.top_logprobs]
            assert values == sorted(values, reverse=True)
            assert (len(values), values[0]) == (20, pytest.approx(token.logprob))
            assert 0.5 < sum(map(math.exp, values)) < 1.001
        (cut,) = ask("What is the capital of France?", logprobs=True, stop=[" is Par"]).choices
        assert (cut.message.content, cut.finish_reason) == ("The capital of France", "stop")
        assert "".join(t.token for t in cut.logprobs.content) == cut.message.content
        assert cut.logprobs.content[0].top_logprobs == []

    def test_sampling_fields_take_effect(self, ask):
        def story(**fields):
            return ask("Tell me a story.", **fields).choices[0].message.content

        assert story(temperature=1, seed=1) == story(temperature=1, seed=1)
        assert len({story(temperature=1, seed=seed) for seed in range(3)}) > 1
        assert story(temperature=1.5, top_p=0.001) == story()
        assert story(logit_bias={"260": 100}) == " the" * 12

    def test_parallel_calls_are_parsed_whole_and_streamed(self, client, ask):
        fields = {"tools": TOOLS, "max_completion_tokens": 80}
        expected = [("weather", {"city": "Paris"}), ("weather", {"city": "Berlin"})]
        (choice,) = ask(TWO_CALLS, **fields).choices
        assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
        assert calls_of(choice.message) == expected
        assert len({call.id for call in choice.message.tool_calls}) == 2

        stream = client.chat.completions.stream
        with stream(model="any", messages=TWO_CALLS, temperature=0, **fields) as events:
            streamed = events.get_final_completion().choices[0].message
        assert calls_of(streamed) == expected
        results = [
            {"role": "tool", "tool_call_id": c.id, "content": "sun"} for c in streamed.tool_calls
        ]
        answer = ask([*TWO_CALLS, streamed, *results], tools=TOOLS).choices[0].message
        assert answer.content.startswith("Sun")

        (single,) = ask(TWO_CALLS, parallel_tool_calls=False, **fields).choices
        assert (single.finish_reason, calls_of(single.message)) == ("tool_calls", expected[:1])

    def test_tool_choice_forces_and_forbids_calls(self, ask):
        history = [*asked_for("Rome"), said("Tell me a joke.")]
        fields = {"tools": TOOLS, "max_completion_tokens": 60}
        named = {"type": "function", "function": {"name": "time"}}
        for choice, allowed in [(named, {"time"}), ("required", {"time", "weather"})]:
            (reply,) = ask(history, tool_choice=choice, **fields).choices
            ((name, arguments),) = calls_of(reply.message)
            assert (reply.finish_reason, reply.message.content) == ("tool_calls", None)
            assert name in allowed
            assert isinstance(arguments, dict)
        (reply,) = ask(TWO_CALLS, tools=TOOLS, tool_choice="none").choices
        assert reply.message.tool_calls is None

    def test_a_call_that_is_cut_off_comes_back_as_text(self, ask):
        (choice,) = ask(TWO_CALLS, tools=TOOLS).choices
        assert (choice.finish_reason, choice.message.tool_calls) == ("length", None)
        assert choice.message.content.startswith('<tool_call>\n{"name"')

    def test_json_mode_gives_an_object(self, ask):
        messages = [
            said("Rome"),
            {"role": "assistant", "content": '{"city": "Rome"}'},
            said("Oslo"),
        ]
        reply = ask(messages, response_format={"type": "json_object"}, max_completion_tokens=60)
        assert isinstance(json.loads(reply.choices[0].message.content), dict)
        (prose,) = ask("Tell me a story.", response_format={"type": "json_object"}).choices
        assert prose.message.content.lstrip().startswith("{")

    @pytest.mark.parametrize(
        ("fields", "param"),
        [
            ({"n": 2}, "n"),
            ({"reasoning_effort": "low"}, "reasoning_effort"),
            ({"top_logprobs": 2}, "top_logprobs"),
            ({"logit_bias": {"999999": 1}}, "logit_bias"),
            ({"tool_choice": "required"}, "tool_choice"),
            ({"tools": TOOLS, "tool_choice": {"function": {"name": "x"}}}, "tool_choice"),
            ({"tools": TOOLS, "response_format": {"type": "json_object"}}, "response_format"),
            ({"tools": [{"function": WEATHER | {"strict": True}}]}, "tools[0].function.strict"),
            ({"extra_body": {"cache_salt": "x"}}, "cache_salt"),
            ({"extra_body": {"kv_transfer_params": {}}}, "kv_transfer_params"),
        ],
    )
    def test_what_cannot_be_honoured_is_refused_by_name(self, ask, fields, param):
        with pytest.raises(openai.BadRequestError) as caught:
            ask("Hello", **fields)
        assert (caught.value.param, caught.value.type) == (param, "invalid_request_error")

    def test_errors_are_the_clients_own_kinds(self, ask):
        with pytest.raises(openai.BadRequestError) as caught:
            ask("word " * 9000, stream=True)
        assert caught.value.code == "context_length_exceeded"
        with pytest.raises(openai.NotFoundError):
            ask([said([{"type": "text", "memory": {"id": "none"}}])], user="nobody")

    def test_closing_a_stream_frees_its_request(self, worker, ask):
        cancelled = 'worker_requests_total{code="CANCELLED"}'
        before = metric(worker, cancelled)
        with ask(
            "Count.", stream=True, logit_bias={"260": 100}, max_completion_tokens=900
        ) as stream:
            next(stream)
        eventually(lambda: metric(worker, "worker_running_requests") == 0)
        assert metric(worker, cancelled) == before + 1
        assert ask("Hello").choices[0].message.content
