"""Sessions through the real services, on a real model."""

import json
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from support.agent import SYSTEM, grpc_prompt, post_turn, prompts, tokens_of, transcript, turn
from support.clients import Reflected, answer, chat, eventually, kl, metric, note, post_chat
from support.processes import error_line, run

ROW_BYTES = 30 * 2 * 3 * 64 * 2
PAGE_BYTES = 30 * 3 * (166 * 64 + 256)
KINDS = ["exact_tokens", "session_tokens", "repaired_tokens", "probe_tokens", "fresh_tokens"]
CAT_QUESTION = [
    {"role": "user", "content": "What is my cat called?"},
    {"role": "assistant", "content": "Your cat is called"},
]


def say(text):
    return {"role": "user", "content": text}


def test_a_turn_computes_and_sends_only_what_is_new(serve, tier, user):
    worker = tier.worker(serve, "--kv-pool", "32MiB")
    before = 0
    for messages in prompts(transcript(3)):
        reply = turn(worker, user, messages, 4, session="s", kv_budget=150)
        report, size = reply["memshift"], reply["usage"]["prompt_tokens"]
        assert sum(report[kind] for kind in KINDS) == size
        assert report["fresh_tokens"] <= size - before
        assert report["live_tokens"] <= min(size, 150)
        assert report["live_tokens"] + report["paged_tokens"] == size
        rows = min(size - before + report["recalled_tokens"], report["live_tokens"])
        assert report["kv_bytes"] <= rows * ROW_BYTES + 3 * PAGE_BYTES
        before = size
    assert report["dropped_tokens"] > 0
    retry = turn(worker, user, messages, 4, session="s", kv_budget=150)
    assert (retry["memshift"]["fresh_tokens"], retry["memshift"]["kv_bytes"]) == (0, 0)
    assert answer(retry) == answer(reply)


def test_a_budget_above_the_run_changes_nothing(api, user):
    for messages in prompts(transcript(2, seed=1)):
        prompt = grpc_prompt(user, messages)
        own = api.prefill(prompt, session={"id": "s", "kv_budget": 5000})[2]
    assert own.report.exact_tokens > own.report.fresh_tokens
    assert kl(api.prefill(prompt, reuse={"mode": "MODE_FULL"})[2].logits, own.logits) <= 0.002


def test_a_second_worker_gets_every_row_and_answers_alike(serve, tier, user):
    other = tier.worker(serve, "--kv-pool", "32MiB")
    for messages in prompts(transcript(3, seed=2)):
        held = turn(serve, user, messages, 8, session="s", kv_budget=140)
    fresh = turn(other, user, messages, 8, session="s", kv_budget=140)
    pages, rest = divmod(fresh["memshift"]["kv_bytes"] - 140 * ROW_BYTES, PAGE_BYTES)
    assert 64 * pages >= fresh["memshift"]["paged_tokens"] > rest == 0
    assert answer(fresh) == answer(held)


def test_an_answer_copies_codes_that_only_pages_hold(serve, tier, user):
    worker = tier.worker(serve, "--kv-pool", "32MiB")
    history = transcript(8, seed=4)
    for number in 1, 9, 17:
        question = history[number]["content"]
        messages = [*history, say(f"Finish my earlier question: {question.split('SKU')[0]}")]
        messages.append({"role": "assistant", "content": question.split("SKU")[0] + "SKU"})

        def ask(server, messages=messages, **memshift):
            fields = {"continue_final_message": True, "add_generation_prompt": False}
            return answer(
                chat(
                    server, messages=messages, user=user, max_tokens=4, memshift=memshift, **fields
                )
            )

        whole = ask(serve, mode="full")
        assert f"SKU{whole}" in json.dumps(history)
        for server in serve, worker:
            assert ask(server, session=server.http, kv_budget=100) == whole
        assert ask(serve, session="recent", kv_budget=100, retention="streamingllm") != whole


def test_a_value_is_read_from_the_store_past_three_contexts(tier):
    server = tier.start("serve", "--max-context", "400", "--recall-cache", "0")
    fact = [say("My cat is called Biscuit."), {"role": "assistant", "content": "Noted."}]
    messages = [SYSTEM, *fact, *transcript(13, seed=3)[1:]]
    question = [*messages, *CAT_QUESTION]
    options = {"session": "s", "kv_budget": 200}
    for earlier in prompts(messages):
        turn(server, "ana", earlier, **options)
    api = Reflected(server)
    session = api.call("SessionService", "GetSession", user="ana", id="s").session
    assert session.tokens > 3 * 400
    assert len(tokens_of(session.messages[1].live)) < session.messages[1].range.tokens
    eventually(lambda: metric(server, "store_page_bytes") > 0)
    assert metric(server, 'corrector_session_tokens_total{event="moved"}') > 0

    reply = turn(server, "ana", question, 12, **options)
    assert reply["memshift"]["paged_tokens"] > 2 * 400
    assert reply["memshift"]["fresh_tokens"] < 45
    assert "Biscuit" in answer(reply)
    rebuilt = turn(server, "ana", question, 12, session="t", kv_budget=200)
    assert "Biscuit" in answer(rebuilt)
    recent = turn(server, "ana", question, 12, session="u", kv_budget=200, retention="streamingllm")
    assert "Biscuit" not in answer(recent)

    for name in "stu":
        api.call("SessionService", "DeleteSession", user="ana", id=name)
    assert metric(server, "store_page_bytes") == metric(server, "corrector_sessions") == 0


def test_twenty_sessions_hold_one_prompt_and_expire(tier):
    server = tier.start("serve", "--recall-cache", "0")

    def talk(seed):
        for messages in prompts(transcript(2, seed))[1::2]:
            turn(server, "ana", messages, session=str(seed), kv_budget=80)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(talk, range(20)))
    api = Reflected(server)
    system = api.call("SessionService", "GetSession", user="ana", id="0").session.messages[0]
    shared = system.range.tokens
    assert metric(server, "corrector_sessions") == 20
    assert metric(server, "corrector_pool_rows") <= 1.1 * (shared + 20 * (80 - shared))

    assert server.stop() == 0
    server = tier.start("serve", "--session-ttl", "1", "--recall-cache", "0")
    talk(0)
    gauges = ["corrector_sessions", "store_page_bytes", "worker_kv_bytes"]
    eventually(lambda: not any(metric(server, name) for name in gauges))


def test_sessions_belong_to_their_user(serve, api, user):
    messages = [SYSTEM, say("Keep this in mind.") | {"pinned": True}, *transcript(2)[1:-1]]
    with ThreadPoolExecutor(3) as pool:
        replies = list(
            pool.map(lambda name: turn(serve, user, messages, session=name, kv_budget=90), "bab")
        )
    assert 0 in (replies[0]["memshift"]["fresh_tokens"], replies[2]["memshift"]["fresh_tokens"])
    assert turn(serve, "else", messages, session="a", kv_budget=90)["memshift"]["fresh_tokens"] > 0

    page = api.call("SessionService", "ListSessions", user=user, page_size=1)
    last = api.call("SessionService", "ListSessions", user=user, page_token=page.next_page_token)
    assert [s.id for s in [*page.sessions, *last.sessions]] == ["a", "b"]
    assert not last.next_page_token

    def cli(*arguments):
        return run("session", *arguments, "--server", serve.grpc, "--user", user)

    session = json.loads(cli("get", "a", "--json").stdout)
    assert [m["index"] for m in session["messages"]] == list(range(len(messages)))
    for index in (0, 1, -1):
        assert session["messages"][index]["live"] == [session["messages"][index]["range"]]
    assert cli("delete", "a").returncode == 0
    assert "no session" in error_line(cli("get", "a"))
    assert cli("list").stdout.startswith("b\t")
    assert api.call("SessionService", "GetSession", user="else", id="a").session.live_tokens <= 90


def test_new_notes_repair_the_history_and_an_edit_ends_the_session(serve, api, user, notes):
    api.warm(user, *notes)
    api.put(user, "home", notes[0])

    def with_notes(exchanges, *parts):
        return [{"role": "system", "content": list(parts)}, *transcript(exchanges)[1:-1]]

    first = turn(serve, user, with_notes(2, note(id="home"), note(notes[1])), session="s")
    second = turn(serve, user, with_notes(3, *map(note, notes[1:])), session="s")["memshift"]
    assert second["moved_tokens"] > first["usage"]["prompt_tokens"] - 60
    assert second["repaired_tokens"] > 0.8 * second["moved_tokens"]

    api.put(user, "home", "Ana moved again.\n")
    eventually(lambda: not api.call("SessionService", "ListSessions", user=user).sessions)


def test_a_dead_store_costs_time_but_not_the_turn(tier):
    store = tier.start("store")
    corrector = tier.start("corrector", "--store", store.grpc, "--recall-cache", "0")
    worker = tier.worker(corrector)
    messages = [SYSTEM, say("My cat is called Biscuit."), *transcript(4)[4:]]
    turn(worker, "ana", messages[:-1], session="s", kv_budget=100)
    store.kill()
    question = [*messages, *CAT_QUESTION]
    reply = turn(worker, "ana", question, 12, session="s", kv_budget=100)
    assert "Biscuit" in answer(reply)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kv_budget": 100}, "needs a session"),
        ({"session": ""}, "1 to 256 bytes"),
        ({"session": "s", "kv_budget": 0}, "kv_budget"),
        ({"session": "s", "retention": "lru"}, "unknown retention"),
        ({"session": "s", "retention": "intentkv-learned"}, "--retention-head"),
        ({"session": "s", "kv_budget": 20}, "pinned"),
    ],
)
def test_a_wrong_session_is_refused_by_name(serve, user, options, message):
    response = post_turn(serve, user, [SYSTEM, say("Hello there.") | {"pinned": True}], **options)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]


def test_a_long_latest_message_stays_whole_and_the_report_says_so(serve, api, user):
    report = turn(serve, user, [SYSTEM, say("word " * 80)], session="s", kv_budget=40)["memshift"]
    assert report["over_budget"]
    assert report["live_tokens"] > 100
    with pytest.raises(grpc.RpcError, match="needs an id"):
        api.prefill(grpc_prompt(user, [say("Hi")]), session={"kv_budget": 9})


def test_tools_reach_the_prompt(serve):
    tools = [{"type": "function", "function": {"name": "stock", "parameters": {}}}]
    plain = chat(serve, "Hi", max_tokens=1)["usage"]["prompt_tokens"]
    assert chat(serve, "Hi", max_tokens=1, tools=tools)["usage"]["prompt_tokens"] > plain + 80
    assert post_chat(serve, "Hi", tools=[{}]).json()["error"]["param"] == "tools[0].function"
