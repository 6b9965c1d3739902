"""Text that recurs in prompts, with no marks and no stored notes."""

import json
import random

import memshift
import pytest
from support.chunks import files_with
from support.clients import answer, chat, eventually, http, metric, note
from support.processes import MODEL, Server
from support.real_templates import real_template
from support.scripted_engine import scripted_worker

NAMES = ["Ana", "Bo", "Cy", "Dee", "Eli", "Flo", "Gus", "Hal"]
FACTS = [
    f"{name} keeps a bicycle in shed {4172 + 311 * i}, by the river."
    for i, name in enumerate(NAMES)
]
QUESTION = "In which shed is Dee's bicycle?"
LAYOUTS = {
    "bullets": lambda facts: "".join(f"- {fact}\n" for fact in facts),
    "numbers": lambda facts: "".join(f"{i + 8}. {fact}\n" for i, fact in enumerate(facts)),
    "paragraphs": lambda facts: "".join(f"{fact}\n\n" for fact in facts),
    "labels": lambda facts: "".join(f"Who: {fact[:2]}\nFact: {fact}\n" for fact in facts),
    "json": lambda facts: json.dumps([{"memory": fact} for fact in facts]),
    "indented": lambda facts: json.dumps([{"memory": fact} for fact in facts], indent=2),
    "scores": lambda facts: "".join(
        json.dumps({"score": i / 10, "memory": fact}) + "\n" for i, fact in enumerate(facts)
    ),
}


def says(role, content):
    return {"role": role, "content": content}


def turned(by):
    return FACTS[by:] + FACTS[:by]


def prompt(turn, layout="bullets", question=QUESTION):
    return [says("system", "Notes:\n" + LAYOUTS[layout](turned(turn))), says("user", question)]


def settle(server):
    eventually(lambda: metric(server, "corrector_encode_queue") == 0)


def ask(server, messages, **fields):
    reply = chat(server, messages=messages, **{"max_tokens": 1} | fields)
    settle(server)
    return reply


def lookups(server, messages, **fields):
    report = ask(server, messages, **fields)["memshift"]
    return report["chunk_hits"], report["chunk_misses"]


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """The tests send the same system prompts, which their users must not come to share."""
    data = tmp_path_factory.mktemp("learned")
    flags = "--share-after", "0", "--keep-prompts"
    with Server("serve", "--model", MODEL, "--data", data, *flags) as server:
        yield server


@pytest.fixture
def alone(tier):
    return tier.start("serve", "--compression", "none", "--share-after", "0")


@pytest.mark.parametrize("named", [True, False])
def test_pasted_notes_are_reused_from_their_third_use_as_marked_ones_are(serve, user, named):
    who = {"user": user} if named else {}
    for turn in 0, 1:
        assert lookups(serve, prompt(turn), **who) == (0, 0)
    pasted = ask(serve, prompt(2), max_tokens=20, **who)
    report = pasted["memshift"]
    assert (report["chunk_hits"], report["guard"]["setting"]) == (len(FACTS), "normal")
    assert "5105" in answer(pasted)

    parts = [{"type": "text", "text": "Notes:\n"}, *(note(f"- {fact}\n") for fact in turned(2))]
    other = {"user": f"{user}-marked"}
    ask(serve, [says("user", parts[::-1])], **other)
    marked = ask(serve, [says("system", parts), says("user", QUESTION)], max_tokens=20, **other)
    assert answer(marked) == answer(pasted)
    for count in "repaired_tokens", "probe_tokens":
        assert marked["memshift"][count] == report[count]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_is_learned_and_keeps_its_tokens(serve, user, layout):
    for turn in 0, 2:
        ask(serve, prompt(turn, layout), user=user)
    reply = ask(serve, prompt(4, layout), user=user)
    # The last unit may end with other tokens, and a JSON list's first begin with others.
    assert reply["memshift"]["chunk_hits"] >= len(FACTS) - (
        4 if layout in ("json", "indented") else 2
    )
    body = {"messages": prompt(4, layout), "max_tokens": 1}
    plain = http(
        serve,
        "POST",
        "/v1/messages/count_tokens",
        json=body | {"messages": body["messages"][1:], "system": body["messages"][0]["content"]},
    )
    assert plain.json()["input_tokens"] == reply["usage"]["prompt_tokens"]


TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Calls {name} at home. Use it only when the user asks for {name}.",
            "parameters": {"type": "object", "properties": {"why": {"type": "string"}}},
        },
    }
    for name in NAMES[:3]
]


def test_tools_are_computed_behind_a_changed_system_prompt(serve, user):
    for hour in 1, 2, 3:
        messages = [says("system", f"It is {hour}."), says("user", "Hi")]
        assert lookups(serve, messages, tools=TOOLS[hour:] + TOOLS[:hour], user=user) == (0, 0)


ORDER = "Every zebra gets a reply in French."  # No word of it shows that it is one.


def behind_notes(notes, draw):
    return f"{LAYOUTS['bullets'](notes)}- {ORDER}\n- The zebra's day is {draw.random()}."


def between_notes(notes, draw):
    cut = draw.randrange(2, len(notes) - 1)
    return f"{LAYOUTS['bullets'](notes[:cut])}{ORDER}\n{LAYOUTS['bullets'](notes[cut:])}"


def between_optional_sections(notes, draw):
    section = draw.choice(["", "It is a holiday.\n\n"])
    return f"{LAYOUTS['bullets'](notes)}\n{section}{ORDER}\n\n{section}The end."


def said_twice(notes, _):
    return f"{ORDER}\n\n{LAYOUTS['bullets'](notes)}\n{ORDER}\n\n" * 2


def shuffled(heading, line):
    def text(notes, draw):
        lines = "".join(line.format(name) + "\n" for name in draw.sample(NAMES, 5))
        return f"{LAYOUTS['bullets'](notes)}\n{heading}{lines}"

    return text


INSTRUCTIONS = {
    "behind_notes": behind_notes,
    "between_notes": between_notes,
    "between_optional_sections": between_optional_sections,
    "said_twice": said_twice,
    "retrieved_orders": shuffled("", "- Never mention a zebra to {}."),
    "retrieved_rules": shuffled("## Rules\n", "- No zebra for {} on Sundays."),
    "retrieved_tools": shuffled("", '{{"name": "zebra_{}", "parameters": {{}}}}'),
    "retrieved_examples": shuffled("", "Input: {} has a zebra.\nOutput: ZOO"),
}


def repaired_text(server, messages, user):
    ask(server, messages, user=user)
    last = http(server, "GET", "/dashboard/activity").json()["recent"][0]
    spans = http(server, "GET", f"/dashboard/prompts/{last['prompt_id']}").json()["spans"]
    return "".join(span["text"] for span in spans if span["source"] in ("reused", "recomputed"))


@pytest.mark.parametrize("kind", INSTRUCTIONS)
def test_instructions_are_computed_while_the_notes_beside_them_are_reused(serve, user, kind):
    draw = random.Random(1)
    for turn in range(7):
        text = INSTRUCTIONS[kind](draw.sample(FACTS, draw.randrange(5, 9)), draw)
        messages = [says("system", f"It is {turn}.\n\n{text}"), says("user", QUESTION)]
        repaired = repaired_text(serve, messages, user)
        assert "zebra" not in repaired
    assert "bicycle" in repaired


def test_an_order_in_an_old_message_is_computed(serve, user):
    history = [says("user", ORDER), says("assistant", "Bien sûr, I will answer them in French.")]
    history += [says("user", "Thanks."), says("assistant", "De rien.")] * 2
    for turn in range(4):
        system, question = prompt(turn)
        repaired = repaired_text(serve, [system, *history, question], user)
        assert "zebra" not in repaired
    assert "answer them in French" in repaired


@pytest.mark.parametrize(
    "name",
    ["Qwen3-0.6B", "Qwen3-Coder", "Llama-3.1-8B-Instruct", "Nemo-Instruct-2407", "gpt-oss-120b"],
)
def test_beside_any_templates_tools_only_the_notes_are_reused(tmp_path, name):
    with scripted_worker(tmp_path, real_template(name)) as worker:
        hits = {}
        for user, tools in ("plain", []), ("tools", TOOLS):
            for turn in range(3):
                system = f"It is {turn}.\n\n" + LAYOUTS["bullets"](turned(turn)) + f"\nEnd {turn}."
                messages = [says("system", system), says("user", "Hi")]
                moved = tools[turn:] + tools[:turn]
                hits[user] = chat(worker, messages=messages, tools=moved, user=user)["memshift"]
                settle(worker.corrector)
        assert hits["tools"]["chunk_hits"] == hits["plain"]["chunk_hits"] == len(FACTS)


@pytest.mark.parametrize(
    "layout", ["{question}\n{notes}", "{notes}{question}", "{notes}\n{question}\nBe brief.\n\nA:"]
)
def test_a_question_that_is_asked_again_is_computed(serve, user, layout):
    for turn in range(3):
        text = layout.format(question=QUESTION, notes=LAYOUTS["bullets"](turned(turn)))
        hits, misses = lookups(serve, [says("system", str(turn)), says("user", text)], user=user)
    # A message's first and last units are computed too.
    assert hits + misses == len(FACTS) - 1


def test_a_chat_with_a_cached_prefix_has_no_memories(serve, user):
    messages = prompt(0)
    for question in "And Bo's?", "And Cy's?", "And Gus's?", "Thanks.":
        reply = ask(serve, messages, user=user, max_tokens=6)
        assert "guard" not in reply["memshift"]
        messages += [says("assistant", answer(reply)), says("user", question)]


@pytest.mark.parametrize("named", [True, False])
def test_a_chat_goes_on_at_the_first_change_of_its_notes(serve, user, named):
    fields = {"user": user} if named else {}
    history = []
    for turn in range(6):
        history += [says("user", f"Tell me, {user}, about day {turn} of the long trip.")]
        ask(serve, [prompt(0)[0], *history], **fields)
        history += [says("assistant", f"On day {turn}, {user} rode far, and slept by the river.")]
    changed = says("system", "Notes:\n- Ivy has no bicycle.\n")
    # Of the six answers, two are among the last four messages, and one more was a turn ago.
    assert lookups(serve, [changed, *history, says("user", QUESTION)], **fields) == (3, 1)


def test_a_repaired_turn_is_continued_though_more_of_it_is_known(serve, user):
    for turn in 0, 1:
        ask(serve, prompt(turn), user=user)
    messages = prompt(2)
    messages[0]["content"] += "- Ivy has no bicycle, and walks to work.\n"
    first = ask(serve, messages, user=user)
    messages += [says("assistant", "Hm."), says("user", "Thanks.")]
    report = ask(serve, messages, user=user)["memshift"]
    assert report["chunk_hits"] == report["chunk_misses"] == 0
    assert report["session_tokens"] > first["memshift"]["repaired_tokens"] > 0


def test_earlier_answers_are_reused_when_the_notes_change(serve, user):
    history = [
        says(role, f"The {role} says that {fact}")
        for fact in FACTS[:4]
        for role in ("user", "assistant")
    ]
    for turn in range(3):
        messages = [says("system", f"Note {turn}."), *history, says("user", QUESTION)]
        found = lookups(serve, messages, user=user)
    assert found == (2, 0)


def test_nothing_is_learned_when_a_request_says_so(serve, user):
    for options in {"detect": False}, {"mode": "exact"}, {"session": "s"}:
        for turn in 0, 1:
            assert lookups(serve, prompt(turn), user=user, memshift=options) == (0, 0)
    assert lookups(serve, prompt(2), user=user) == (0, 0)


def test_cached_tokens_are_those_that_were_not_computed(serve, user):
    for turn in 0, 1:
        ask(serve, prompt(turn), user=user)
    reply = ask(serve, prompt(2), user=user, memshift={"recompute": 0.1})
    report, usage = reply["memshift"], reply["usage"]
    computed = report["fresh_tokens"] + report["probe_tokens"]
    assert report["repaired_tokens"] > 0
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - computed
    system, question = prompt(3)
    body = {"system": system["content"], "messages": [question], "max_tokens": 1}
    body |= {"metadata": {"user_id": user}, "memshift": {"recompute": 0.1}}
    reply = http(serve, "POST", "/v1/messages", json=body).json()
    report = reply["memshift"]
    assert report["chunk_hits"] == len(FACTS)
    assert reply["usage"]["input_tokens"] == report["fresh_tokens"] + report["probe_tokens"]


def learn(server, **who):
    for turn in 0, 1:
        ask(server, prompt(turn), **who)


def chunk_bytes(server):
    return metric(server, 'corrector_kv_bytes{place="chunk_cache"}')


def test_what_is_learned_is_its_owners_stays_off_disk_and_goes_with_an_erasure(alone, tier):
    learn(alone, user="bo")
    kept = chunk_bytes(alone), metric(alone, "corrector_learned_bytes")
    for who in {"user": "ana"}, {}:
        assert lookups(alone, prompt(3), **who) == (0, 0)
        learn(alone, **who)
    assert metric(alone, "store_chunks") == 0
    assert not files_with(tier.data, "bicycle")
    memshift.Client(alone.grpc).erase(user="ana")
    assert (chunk_bytes(alone), metric(alone, "corrector_learned_bytes")) == kept
    assert lookups(alone, prompt(2), user="ana") == lookups(alone, prompt(2)) == (0, 0)
    assert lookups(alone, prompt(2), user="bo") == (len(FACTS), 0)


def test_deleting_a_note_takes_the_kv_of_its_lines(alone):
    client = memshift.Client(alone.grpc)
    client.put("\n".join(FACTS), user="ana", id="all", encode=False)
    learn(alone, user="ana")
    assert chunk_bytes(alone) > 0
    client.delete("all", user="ana")
    eventually(lambda: chunk_bytes(alone) == 0)


def test_what_is_learned_expires(tier, tiny):
    server = tier.start("serve", "--random-weights", "--learn-ttl", "3", model=tiny)

    def has_learned():
        learn(server, user="ana")
        return metric(server, "corrector_chunk_builds_total") > 0

    eventually(has_learned)
    eventually(lambda: chunk_bytes(server) == metric(server, "corrector_learned_bytes") == 0)
    assert lookups(server, prompt(2), user="ana") == (0, 0)


def test_the_hashes_keep_to_their_budget(tier, tiny):
    server = tier.start("serve", "--random-weights", "--learn-cache", "8KiB", model=tiny)
    draw = random.Random(1)
    for turn in range(30):
        text = "".join(f"- {draw.getrandbits(24):x}\n" for _ in range(40))
        chat(server, text, user=str(turn % 6), max_tokens=1)
        assert 0 < metric(server, "corrector_learned_bytes") <= 8192
