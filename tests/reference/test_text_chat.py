"""Chat prompts and the template language against transformers."""

import random
from pathlib import Path
from typing import Any

import pytest
from huggingface_hub import hf_hub_download
from jinja2 import TemplateError
from reference.text_families import SMOLLM2, write_model
from reference.text_probe import Failure, ask
from reference.text_samples import ATTACK, seeded_texts
from transformers import PreTrainedTokenizerFast
from transformers.utils.chat_template_utils import render_jinja_template

Chat = list[dict[str, Any]]

TEMPLATES = {
    "smollm2": None,
    "llama3": "headers.jinja",
    "qwen": "thinking.jinja",
    "mistral_tekken": "brackets.jinja",
    "llama2_legacy": "brackets.jinja",
    "mistral_metaspace": "brackets.jinja",
}


def seeded_chats(count: int) -> list[Chat]:
    generator = random.Random(5)
    texts = seeded_texts(seed=5, count=1000, extra=["(aside)"] * 5)
    chats = []
    for _ in range(count):
        roles = ["system"] * generator.randrange(2)
        roles += (["user", "assistant"] * 3)[: generator.randint(1, 6)]
        if generator.random() < 0.3:
            roles.insert(generator.randint(1, len(roles)), generator.choice(["tool", "user"]))
        chats.append([{"role": role, "content": generator.choice(texts)} for role in roles])
    return chats


@pytest.fixture(params=TEMPLATES)
def reference(request: pytest.FixtureRequest, tmp_path: Path) -> Any:
    """Puts a model in tmp_path. Unlike a model's own class, this one obeys tokenizer.json."""
    name = TEMPLATES[request.param]
    if name is None:
        write_model(tmp_path, request.param)
        config = Path(hf_hub_download(SMOLLM2, "tokenizer_config.json")).read_bytes()
        (tmp_path / "tokenizer_config.json").write_bytes(config)
    else:
        source = (Path(__file__).parent / "templates" / name).read_text()
        write_model(tmp_path, request.param, source)
    return PreTrainedTokenizerFast.from_pretrained(tmp_path)


def with_results_inline(chat: Chat) -> Chat:
    """What a template that shows no results is given. No seeded chat has two results in a row."""
    return [
        {"role": "user", "content": f"<tool_response>\n{message['content']}\n</tool_response>"}
        if message["role"] == "tool"
        else message
        for message in chat
    ]


def test_prompt_ids_match(tmp_path: Path, reference: Any) -> None:
    chats = seeded_chats(300)
    for chat, result in zip(chats, ask(tmp_path, ({"chat": chat} for chat in chats)), strict=True):
        seen = chat if "== 'tool'" in reference.chat_template else with_results_inline(chat)
        try:
            ids = reference.apply_chat_template(seen, add_generation_prompt=True, return_dict=False)
        except TemplateError as error:
            assert result == Failure(f"chat template: {error}")
        else:
            assert result == [ids], chat


def test_memories_are_whole_segments(tmp_path: Path, reference: Any) -> None:
    notes = [" Ana moved to Porto.\n", "you", "are", "12", "34 ", "\n\n", ATTACK, "e\u0301 "]
    parts = [{"text": note, "memory": index} for index, note in enumerate(notes)]
    segments, plain, *alone = ask(
        tmp_path,
        [
            {"chat": [{"role": "user", "content": parts}]},
            {"chat": [{"role": "user", "content": "hello"}]},
            *({"text": note} for note in notes),
        ],
    )
    assert segments[1:-1] == alone

    def control_tokens(prompt: list[list[int]]) -> list[int]:
        added = reference.added_tokens_decoder
        return [token for segment in prompt for token in segment if token in added]

    assert control_tokens(segments) == control_tokens(plain)


VARIABLES = {
    "s": " héllo, 'wörld'\n",
    "n": [3, 1, 2],
    "d": {"b": [1, 2.5, None, True], "a": {"q": 'say "東"\t\x01'}, "e": [], "z": {}},
    "rows": [{"k": "x", "v": 1}, {"k": "y", "v": 0}, {"k": "x"}],
}

SNIPPETS = [
    "\n{% if n %}a{% endif %}",
    "  {% if n %}a{% endif %}",
    "a\n  {% if n %}\n  b\n  {% endif %}\nc\n",
    "a  {%- if n -%}  b  {% endif %}\n c {# note #}\n  {#- note -#} d {{- ' e ' -}} f\r\ng",
    r"""{{ 'a\n\t\\\'é' "b" }} {{ {'a': {'b': 1}} }} {{ 1.5 }} {{ none }} {{ true }}""",
    "{{ 1 + 2 * 3 }} {{ -7 // 2 }} {{ 7 % 3 }} {{ 7 / 2 }} {{ 4 / 2 }} {{ 1 ~ 'a' }} {{ n + [4] }}",
    "{{ 1 < 2 }} {{ 'a' >= 'b' }} {{ 1 == 1.0 }} {{ 2 in n }} {{ 'a' not in d }} {{ 'é' in s }}",
    "{{ 0 or 'x' }} {{ 1 and [] }} {{ not n }} {{ 'y' if n else 'n' }} {{ 'y' if not n }}",
    "{{ s[1] }} {{ s[-3:] }} {{ n[::-1] }} {{ s[5:2] }} {{ n[1:] }} {{ n[-9:9:2] }} {{ n[7] }}",
    "{{ rows }} {{ [s] }} {{ d | tojson }} {{ d | tojson(indent=2) }} {{ d.b[1] }} {{ d.nothing }}",
    "{{ s | trim }}|{{ s.lstrip() }}|{{ s.rstrip('\\n') }}|{{ s.strip(' h') }}|{{ n | length }}",
    "{{ s.split('l') }} {{ s.split('l', 1) }} {{ s.replace('l', 'L') }} {{ s.endswith('\\n') }}",
    "{{ n | join(', ') }} {{ n | first }} {{ n | last }} {{ d | list }} {{ d.keys() | list }}",
    "{{ u | default('x') }} {{ '' | default('x', true) }} {{ d.get('u') }} {{ d.get('u', 1) }}",
    "{{ rows | selectattr('v') | list }} {{ rows | rejectattr('k', 'eq', 'x') | list }}",
    "{{ rows | map(attribute='k') | join }} {{ n | reject('equalto', 1) | list }}",
    "{% for x in [u, none, true, 1, 1.5, s, n, d] %}{{ [x is defined, x is none, x is true,"
    " x is integer, x is string, x is iterable, x is mapping] }}{% endfor %}",
    "{% for k, v in d.items() if v %}{{ k }}{{ loop.revindex }}{{ loop.last }}{% endfor %}",
    "{% for x in n %}{{ loop.previtem }}<{{ x }}<{{ loop.nextitem }};{% endfor %}",
    "{% for x in [] %}a{% else %}b{% endfor %}{{ range(5, 0, -2) | list }}",
    "{% for x in range(9) %}{% if x == 1 %}{% continue %}{% elif x > 3 %}{% break %}{% endif %}"
    "{{ x }}{% endfor %}",
    "{% set t = 1 %}{% generation %}{{ t + 1 }}{% endgeneration %}{{ t }}",
    "{% set t = 0 %}{% set ns = namespace(t=0) %}{% for x in n %}{% set t = t + x %}{{ t }}"
    "{% set ns.t = ns.t + x %}{% endfor %} {{ t }} {{ ns.t }}",
    "{% set b = '\u3000\xa0 a\u2003\x1f' %}{{ b | trim }}|{{ b.lstrip() }}|{{ b.rstrip() }}|",
    "{{ s + '<' | safe + (d.a | tojson) + '&' }} {{ '<' | safe ~ s }}",
    "{% macro m(x) %}{{ x }}{% endmacro %}{% if not n %}{% else %}{{ m(none) }}{{ n }}{% endif %}",
]


@pytest.mark.parametrize("source", SNIPPETS, ids=range(len(SNIPPETS)))
def test_template_language_matches(tmp_path: Path, source: str) -> None:
    write_model(tmp_path, "qwen")
    expected, _ = render_jinja_template([[]], chat_template=source, **VARIABLES)
    assert ask(tmp_path, [{"jinja": source, "variables": VARIABLES}]) == expected


@pytest.mark.parametrize(
    "source",
    ["{%+ if n %}{% endif %}", r"{{ '\u00e9' }}", "{{ 1 ~ 2 }}", "{{ s.replace('l', 'L', 2) }}"],
)
def test_what_the_engine_lacks_is_refused(tmp_path: Path, source: str) -> None:
    write_model(tmp_path, "qwen")
    (result,) = ask(tmp_path, [{"jinja": source, "variables": VARIABLES}])
    assert isinstance(result, Failure)
