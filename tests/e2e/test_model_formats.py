"""Each family's thoughts and calls, under its real template, with a scripted engine."""

import json

import pytest
from support.clients import events, http
from support.real_templates import real_template
from support.scripted_engine import scripted_worker
from transformers.utils.chat_template_utils import render_jinja_template

PARAMETERS = {
    "type": "object",
    "properties": {
        "city": {"type": "string", "description": "Its name"},
        "iccid": {"type": "integer", "description": "A card"},
    },
    "required": ["city"],
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": about, "parameters": PARAMETERS}}
    for name, about in [("find_sim", "Finds a SIM card."), ("weather", "Tells the weather.")]
]
CALLS = [("find_sim", {"city": "1234", "iccid": 89441000301234567891}), ("weather", {"city": "Ås"})]
QUESTION = {"role": "user", "content": "Where is it?"}
HERMES = "\n".join(
    f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"
    for name, arguments in CALLS
)
GRANITE = "<|tool_call|>" + json.dumps([{"name": n, "arguments": a} for n, a in CALLS])

# Where a template writes calls, the model's text is what it writes from the first of these two
# texts up to the second.
FAMILIES = {
    "Qwen2.5-7B-Instruct": ("<tool_call>", "<|im_end|>"),
    "Qwen3-0.6B": ("<think>", "<|im_end|>"),
    "Qwen3-Coder": ("<tool_call>", "<|im_end|>"),
    "Qwen3.5-4B": ("\n</think>", "<|im_end|>"),
    "Llama-3.1-8B-Instruct": ("{", "<|eot_id|>"),
    "Mistral-Nemo-Instruct-2407": ("[TOOL_CALLS]", "</s>"),
    "Mistral-Small-3.2-24B-Instruct-2506": ("[TOOL_CALLS]", "</s>"),
    "Ministral-3-14B-Reasoning-2512": ("[TOOL_CALLS]", "</s>"),
    "DeepSeek-R1-Distill-Qwen-32B": ("<｜tool▁calls▁begin｜>", "<｜end▁of▁sentence｜>"),
    "DeepSeek-V3.1": ("<｜tool▁calls▁begin｜>", "<｜end▁of▁sentence｜>"),
    "DeepSeek-V3.2": ("\n\n<｜DSML｜", "<｜end▁of▁sentence｜>"),
    "DeepSeek-V4": ("\n\n<｜DSML｜", "<｜end▁of▁sentence｜>"),
    "granite-4.0": ("<tool_call>", "<|end_of_text|>"),
    "GLM-4.6": ("\n<think>", None),
    "GLM-4.7-Flash": ("</think>", None),
    "gpt-oss-120b": (" to=", "<|call|>"),
    "granite-3.3-2B-Instruct": GRANITE,
    "SmolLM3-3B": HERMES,
    "LFM2.5-Instruct": HERMES,  # Its own format is not read, so it is taught Qwen's.
}
ONE_CALL = {"Llama-3.1-8B-Instruct", "gpt-oss-120b"}


def model_says(family, calls):
    if isinstance(FAMILIES[family], str):
        return FAMILIES[family]
    made = [
        {"id": f"abcdefgh{i}", "type": "function", "function": {"name": n, "arguments": a}}
        for i, (n, a) in enumerate(calls)
    ]
    chat = [QUESTION, {"role": "assistant", "content": "", "tool_calls": made}]
    source = real_template(family)
    (text,), _ = render_jinja_template(
        [chat], TOOLS, chat_template=source, bos_token="<s>", eos_token="</s>"
    )
    start, end = FAMILIES[family]
    text = text[text.index(start, text.rindex(QUESTION["content"])) :]
    return text[: text.index(end)] if end else text


def post(worker, messages=(QUESTION,), **fields):
    body = {"messages": list(messages)} | fields
    return http(worker, "POST", "/v1/chat/completions", json=body, stream=fields.get("stream"))


def choice(worker, *messages, **fields):
    response = post(worker, messages or [QUESTION], **fields)
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]


def calls_in(message):
    functions = [call["function"] for call in message.get("tool_calls", [])]
    return [(function["name"], json.loads(function["arguments"])) for function in functions]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_familys_calls_are_read_streamed_and_replayed(tmp_path, family):
    calls = CALLS[:1] if family in ONE_CALL else CALLS
    with scripted_worker(tmp_path, real_template(family)) as worker:
        worker.engine.script = model_says(family, calls)
        whole = choice(worker, tools=TOOLS)
        assert "Finds a SIM card." in worker.engine.prompt
        assert (calls_in(whole["message"]), whole["finish_reason"]) == (calls, "tool_calls")
        assert whole["message"]["content"] is None

        *chunks, _ = events(post(worker, tools=TOOLS, stream=True))
        deltas = [c for chunk in chunks for c in chunk["choices"][0]["delta"].get("tool_calls", [])]
        pieces = [delta["function"]["arguments"] for delta in deltas if delta["index"] == 0]
        assert len(pieces) > 2
        assert json.loads("".join(pieces)) == calls[0][1]

        # Another server's history: two calls in one message, under long ids, answered out of order.
        made = [
            {
                "id": f"toolu_01A09q90qw90lq91783{n}",
                "function": {"name": n, "arguments": json.dumps(a)},
            }
            for n, a in CALLS
        ]
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": f"Result {i}"}
            for i, call in reversed(list(enumerate(made)))
        ]
        choice(worker, QUESTION, {"role": "assistant", "tool_calls": made}, *results, tools=TOOLS)
        for text in ("89441000301234567891", "Ås", "Result 0", "Result 1"):
            assert worker.engine.prompt.count(text) == 1, worker.engine.prompt
        if family in ONE_CALL:
            assert worker.engine.prompt.index("Result 0") < worker.engine.prompt.index("Ås")

        bare = [{"type": "function", "function": {"name": "weather"}}]
        choice(worker, tools=bare, tool_choice="required")
        assert "weather" in worker.engine.body["structured_outputs"]["structural_tag"]


@pytest.fixture(scope="module")
def qwen(tmp_path_factory):
    with scripted_worker(tmp_path_factory.mktemp("qwen"), real_template("Qwen3-0.6B")) as worker:
        yield worker


def test_a_thought_comes_apart_from_the_content_and_has_no_calls(qwen):
    qwen.engine.script = f"<think>\nOne option is {HERMES} but no.\n</think>\n\nShall I?"
    thought = f"One option is {HERMES} but no."
    reply = post(qwen, tools=TOOLS).json()
    (whole,) = reply["choices"]
    assert whole["finish_reason"] == "stop"
    assert whole["message"] == {
        "role": "assistant",
        "content": "Shall I?",
        "refusal": None,
        "reasoning_content": thought,
    }
    usage = reply["usage"]
    assert (
        0 < usage["completion_tokens"] - usage["completion_tokens_details"]["reasoning_tokens"] < 8
    )
    *chunks, _ = events(post(qwen, tools=TOOLS, stream=True))
    for field, text in [("content", "Shall I?"), ("reasoning_content", thought)]:
        assert "".join(chunk["choices"][0]["delta"].get(field, "") for chunk in chunks) == text
    assert "reasoning_content" not in choice(qwen, include_reasoning=False)["message"]


@pytest.mark.parametrize(
    ("fields", "thinks"),
    [
        ({}, True),
        ({"chat_template_kwargs": {"enable_thinking": False}}, False),
        ({"reasoning_effort": "none"}, False),
        ({"reasoning_effort": "high"}, True),
        ({"reasoning_effort": "high", "chat_template_kwargs": {"enable_thinking": False}}, False),
    ],
)
def test_the_thinking_switch_reaches_the_template(qwen, fields, thinks):
    choice(qwen, **fields)
    assert qwen.engine.prompt.endswith("assistant\n" if thinks else "<think>\n\n</think>\n\n")


def test_a_thought_goes_back_to_the_template_with_its_call(qwen):
    qwen.engine.script = f"<think>\nI need the card.\n</think>\n\n{HERMES}"
    message = choice(qwen, tools=TOOLS)["message"]
    results = [
        {"role": "tool", "tool_call_id": c["id"], "content": "x"} for c in message["tool_calls"]
    ]
    choice(qwen, QUESTION, message, *results, tools=TOOLS)
    assert "assistant\n<think>\nI need the card.\n</think>\n\n<tool_call>" in qwen.engine.prompt


def test_a_last_message_of_the_assistant_is_continued(qwen):
    qwen.engine.script = " apple."
    begun = {"role": "assistant", "content": "My fruit is the", "audio": None, "id": "msg_1"}
    assert choice(qwen, QUESTION, begun)["message"]["content"] == " apple."
    assert qwen.engine.prompt.endswith("</think>\n\nMy fruit is the")
    for fields in [{"add_generation_prompt": True}, {"response_format": {"type": "json_object"}}]:
        choice(qwen, QUESTION, begun, **fields)
        assert qwen.engine.prompt.endswith("the<|im_end|>\n<|im_start|>assistant\n")
    assert (
        post(qwen, continue_final_message=True).json()["error"]["param"] == "continue_final_message"
    )


def test_a_malformed_call_is_text_and_a_cut_one_is_nothing(qwen):
    qwen.engine.script = (
        '<tool_call>\n{"name": "weather", "arguments": {"city": Oslo}}\n</tool_call>'
    )
    whole = choice(qwen, tools=TOOLS)
    assert (whole["message"]["content"], whole["finish_reason"]) == (qwen.engine.script, "stop")
    qwen.engine.script = HERMES
    whole = choice(qwen, tools=TOOLS, max_tokens=20)
    assert (whole["message"]["content"], calls_in(whole["message"])) == ("", [])
    assert whole["finish_reason"] == "length"


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"messages": []}, "may not set messages"),
        ({"bos_token": "<|im_end|>"}, "may not set bos_token"),
        ({"a": "x" * (1 << 20)}, "over 1048576 bytes"),
        ({f"a{i}": i for i in range(300)}, "up to 256 fields"),
    ],
)
def test_template_variables_are_bounded(qwen, variables, cause):
    response = post(qwen, chat_template_kwargs=variables)
    assert response.status_code == 400
    assert cause in response.json()["error"]["message"]


def test_gpt_oss_has_its_effort_its_channels_and_its_special_tokens(tmp_path):
    special = ["<|channel|>", "<|message|>", "<|start|>", "<|end|>"]
    with scripted_worker(tmp_path, real_template("gpt-oss-120b"), special) as worker:
        worker.engine.script = (
            "<|channel|>analysis<|message|>Easy.<|end|>"
            "<|start|>assistant<|channel|>final<|message|>Oslo."
        )
        message = choice(worker, reasoning_effort="high")["message"]
        assert (message["reasoning_content"], message["content"]) == ("Easy.", "Oslo.")
        assert "Reasoning: high" in worker.engine.prompt
        assert worker.engine.body["skip_special_tokens"] is False
        choice(worker, chat_template_kwargs={"model_identity": "<|end|>"})
        assert worker.engine.body["prompt"].count(261) == worker.engine.prompt.count("<|end|>") - 1


def test_a_template_that_knows_results_alone_is_given_the_tools(tmp_path):
    template = (
        "{% for m in messages %}{% if m.role == 'tool' %}Result: {{ m.content }}{% else %}"
        "{{ m.role }}: {{ m.content }}\n{% endif %}{% endfor %}"
    )
    with scripted_worker(tmp_path, template) as worker:
        choice(worker, QUESTION, {"role": "tool", "content": "sun"}, tools=TOOLS)
        assert "Tells the weather." in worker.engine.prompt
        assert worker.engine.prompt.endswith("Result: sun")
