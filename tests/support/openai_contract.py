"""What every worker owes the official client, whichever engine decodes.

A test class inherits these, and gives them a `worker` fixture.
"""

import json
import math

import anthropic
import openai
import pydantic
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

    def test_a_call_that_is_cut_off_leaves_no_markup(self, ask):
        (choice,) = ask(TWO_CALLS, tools=TOOLS).choices
        assert (choice.finish_reason, choice.message.tool_calls) == ("length", None)
        assert choice.message.content == ""

    def test_calls_are_held_to_a_strict_schema_and_to_the_allowed_tools(self, ask):
        cities = {
            "type": "object",
            "properties": {"city": {"enum": ["Lyon"]}},
            "required": ["city"],
        }
        strict = [
            {"type": "function", "function": WEATHER | {"parameters": cities, "strict": True}}
        ]
        fields = {"max_completion_tokens": 80, "parallel_tool_calls": False}
        (choice,) = ask(TWO_CALLS, tools=strict, **fields).choices
        assert calls_of(choice.message) == [("weather", {"city": "Lyon"})]
        allowed = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": TOOLS[1:]}}
        (choice,) = ask(TWO_CALLS, tools=TOOLS, tool_choice=allowed, **fields).choices
        assert [name for name, _ in calls_of(choice.message)] == ["time"]

    def test_a_schema_holds_the_text_also_beside_tools(self, client, ask):
        class Place(pydantic.BaseModel):
            city: str = pydantic.Field(max_length=8)
            code: str = pydantic.Field(pattern=r"^[A-Z]{2}-.\d$")
            stars: int = pydantic.Field(ge=1, le=5)

        fields = {"model": "any", "temperature": 0, "max_completion_tokens": 120}
        reply = client.chat.completions.parse(
            messages=[said("Name a city.")], response_format=Place, **fields
        )
        assert isinstance(reply.choices[0].message.parsed, Place)
        schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
        fields = {
            "tools": TOOLS,
            "response_format": {"type": "json_object", "schema": schema},
            "max_completion_tokens": 80,
        }
        assert calls_of(ask(TWO_CALLS, **fields).choices[0].message)[0][0] == "weather"
        (text,) = ask("Hello", logit_bias={"44": -100}, **fields).choices  # A call starts with "<".
        assert list(json.loads(text.message.content)) == ["ok"]
        guide = {"structured_outputs": {"choice": ["red", "green"]}}
        assert ask("A colour?", extra_body=guide).choices[0].message.content in ("red", "green")

    def test_n_gives_the_answers_of_consecutive_seeds(self, ask):
        fields = {"temperature": 1, "max_completion_tokens": 6}
        singles = [ask("Tell me a story.", seed=seed, **fields) for seed in (5, 6)]
        texts = [single.choices[0].message.content for single in singles]
        both = ask("Tell me a story.", seed=5, n=2, **fields)
        assert [(c.index, c.message.content) for c in both.choices] == list(enumerate(texts))
        assert both.usage.prompt_tokens == singles[0].usage.prompt_tokens
        assert both.usage.completion_tokens == sum(s.usage.completion_tokens for s in singles)
        streamed = ["", ""]
        for chunk in ask("Tell me a story.", seed=5, n=2, stream=True, **fields):
            streamed[chunk.choices[0].index] += chunk.choices[0].delta.content or ""
        assert streamed == texts

    def test_a_begun_message_is_continued_and_hints_change_nothing(self, ask):
        begun = {
            "role": "assistant",
            "content": "The capital of France is",
            "reasoning_content": "Easy.",
        }
        hints = {
            "verbosity": "low",
            "prediction": {"type": "content", "content": "x"},
            "reasoning_effort": "low",
        }
        reply = ask([said("What is the capital of France?"), begun], **hints)
        assert reply.choices[0].message.content.startswith(" Paris")

    def test_completions_continue_each_prompt(self, client):
        fields = {"model": "any", "temperature": 0, "max_tokens": 3}
        prompts = ["The capital of France is", "One, two, three,"]
        reply = client.completions.create(prompt=prompts, logprobs=2, **fields)
        openai.types.Completion.model_validate(reply.to_dict())
        first, second = reply.choices
        assert (first.text[:6], second.text[:5]) == (" Paris", " four")
        assert "".join(first.logprobs.tokens) == first.text
        chunks = client.completions.create(prompt=prompts[0], echo=True, stream=True, **fields)
        assert "".join(chunk.choices[0].text for chunk in chunks) == prompts[0] + first.text

        def tokens(**extra):
            return client.completions.create(
                prompt="<|im_start|>", extra_body=extra, **fields
            ).usage.prompt_tokens

        assert tokens() > tokens(parse_special=True) == 1

    def test_responses_call_a_function_and_go_on_from_its_result(self, client):
        fields = {"model": "any", "temperature": 0, "max_output_tokens": 60}
        fields["tools"] = [{"type": "function", **WEATHER}]
        question = {"input": "Weather in Oslo?", "tool_choice": "required"}
        with client.responses.stream(**question, **fields) as stream:
            deltas = [e.delta for e in stream if e.type == "response.function_call_arguments.delta"]
            first = stream.get_final_response()
        (call,) = first.output
        assert (call.name, list(json.loads(call.arguments))) == ("weather", ["city"])
        assert "".join(deltas) == call.arguments
        result = {"type": "function_call_output", "call_id": call.call_id, "output": "sun"}
        chained = client.responses.create(previous_response_id=first.id, input=[result], **fields)
        replayed = client.responses.create(
            input=[said(question["input"]), call.to_dict(), result], store=False, **fields
        )
        openai.types.responses.Response.model_validate(chained.to_dict())
        assert chained.usage.input_tokens == replayed.usage.input_tokens > first.usage.input_tokens
        assert client.responses.input_tokens.count(input="Hello", model="any").input_tokens > 5

    def test_anthropics_client_gets_the_same_answers(self, worker, ask):
        url = f"http://{worker.http}"
        with anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0) as client:
            asked = {"model": "any", "messages": [said("What is the capital of France?")]}
            fields = {"max_tokens": 60, "extra_body": {"temperature": 0}}
            expected = ask(asked["messages"], stop=[" Paris"])
            message = client.messages.create(stop_sequences=[" Paris"], **asked, **fields)
            anthropic.types.Message.model_validate(message.to_dict())
            assert message.content[0].text == expected.choices[0].message.content
            assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", " Paris")
            tokens = message.usage.input_tokens + message.usage.cache_read_input_tokens
            assert (
                tokens
                == client.messages.count_tokens(**asked).input_tokens
                == expected.usage.prompt_tokens
            )

            tools = [{"name": "weather", "input_schema": WEATHER["parameters"]}]
            with client.messages.stream(
                tools=tools, tool_choice={"type": "any"}, **asked, **fields
            ) as stream:
                message = stream.get_final_message()
            (call,) = message.content
            assert (message.stop_reason, call.name, list(call.input)) == (
                "tool_use",
                "weather",
                ["city"],
            )
            with pytest.raises(anthropic.BadRequestError) as caught:
                client.messages.create(model="any", messages=[said("word " * 9000)], **fields)
            assert caught.value.body["type"] == "error"
            assert caught.value.body["error"]["type"] == "invalid_request_error"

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
            ({"n": 129}, "n"),
            ({"web_search_options": {}}, "web_search_options"),
            ({"extra_body": {"ignore_eos": True}}, "ignore_eos"),
            ({"top_logprobs": 2}, "top_logprobs"),
            ({"logit_bias": {"999999": 1}}, "logit_bias"),
            ({"tool_choice": "required"}, "tool_choice"),
            ({"tools": TOOLS, "tool_choice": {"function": {"name": "x"}}}, "tool_choice"),
            (
                {"response_format": {"type": "json_object", "schema": {"not": {}}}},
                "response_format.schema",
            ),
            (
                {"tools": [{"function": {"name": "f", "strict": True, "parameters": {"not": {}}}}]},
                "tools[0].function.parameters",
            ),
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
