"""Real chat templates, against transformers' jinja2."""

from datetime import date

from jinja2 import TemplateError
from reference.text_families import write_model
from reference.text_probe import ask
from support.real_templates import TEMPLATES
from transformers.utils.chat_template_utils import render_jinja_template

VARIABLES = {"bos_token": "<s>", "eos_token": "</s>", "functions": "[]", "datetime": "1 May 2031"}
TOOL = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Tells a city's weather.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "Its name"}},
            "required": ["city"],
        },
    },
}
CALL = {
    "id": "abcdefghi",
    "type": "function",
    "function": {"name": "weather", "arguments": {"city": "São Paulo"}},
}
QUESTION = {"role": "user", "content": " Where does Ana live? 東京?\n"}
TALK = [QUESTION, {"role": "assistant", "content": "In Porto."}, QUESTION]
CALLING = [
    QUESTION,
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": '{"sky": "clear"}', "tool_call_id": "abcdefghi"},
]
TRANSLATION = {"type": "text", "source_lang_code": "pt", "target_lang_code": "en", "text": "Olá "}
CHATS = [
    ([QUESTION], None),
    (TALK, None),
    ([{"role": "system", "content": "Be brief."}, *TALK], None),
    ([QUESTION], [TOOL]),
    (CALLING, [TOOL]),
]


def jinja2_text(source, messages, tools):
    """None if the template refuses the chat."""
    try:
        (text,), _ = render_jinja_template(
            [messages], tools, chat_template=source, add_generation_prompt=True, **VARIABLES
        )
    except (TemplateError, TypeError):
        return None
    return text


def differences(model, path):
    source = path.read_text()
    translates = "source_lang_code" in source
    chats = [([{"role": "user", "content": [TRANSLATION]}], None)] if translates else CHATS
    common = {"add_generation_prompt": True, "documents": None, **VARIABLES}
    requests = [
        {"jinja": source, "variables": {"messages": messages, "tools": tools, **common}}
        for messages, tools in chats
    ]
    day = date.today()
    pairs = [
        (ours, theirs)
        for ours, chat in zip(ask(model, requests), chats, strict=True)
        if (theirs := jinja2_text(source, *chat)) is not None
    ]
    if day != date.today():  # Some templates write the date.
        return differences(model, path)
    return [pair for pair in pairs if pair[0] != pair[1]] if pairs else ["jinja2 renders no chat"]


def test_real_templates_give_jinja2s_text(tmp_path):
    write_model(tmp_path, "qwen")
    wrong = {path.stem: found for path in TEMPLATES if (found := differences(tmp_path, path))}
    print(f"{len(TEMPLATES) - len(wrong)} of {len(TEMPLATES)} agree; not {sorted(wrong)}")
    assert len(TEMPLATES) == 82
    # Those for speech models call functions that only llama.cpp has, so jinja2 gives no text.
    assert wrong == {
        path.stem: ["jinja2 renders no chat"] for path in TEMPLATES if "-tts" in path.stem
    }
