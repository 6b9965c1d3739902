"""/v1/chat/completions on a real model."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest
from support.clients import (
    answer,
    chat,
    chat_body,
    events,
    eventually,
    http,
    metric,
    note,
    page,
    post_chat,
)
from support.predictions import assert_same, predict
from support.processes import MODEL, run

STORY = "Write a very long story about a lighthouse."
COUNTS = ["exact_tokens", "session_tokens", "repaired_tokens", "probe_tokens", "fresh_tokens"]


def test_stored_notes_answer_in_any_order(serve, api, user, notes):
    for index, text in enumerate(notes):
        api.put(user, str(index), text)
    api.warm(user, *notes)
    for order, method in [("0123", "shift"), ("3210", "cover"), ("1302", "agentkvshift")]:
        parts = [note(id=name) for name in order]
        question = "What is the name of Ana's cat?"
        reply = chat(serve, *parts, question, user=user, memshift={"method": method})
        report = reply["memshift"]
        assert "Biscuit" in answer(reply)
        assert (report["chunk_hits"], report["chunk_misses"]) == (4, 0)
        assert report["repaired_tokens"] > 2 * report["probe_tokens"] > 0
        assert sum(report[name] for name in COUNTS) == reply["usage"]["prompt_tokens"]
        assert (report["transfer"], report["kv_bytes"]) == ("same_pool", 0)
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= report["exact_tokens"]
        assert "fallback" not in report


def test_a_new_note_is_encoded_in_the_background(serve, api, user, notes):
    eventually(lambda: metric(serve, "corrector_encode_queue") == 0)  # Earlier tests' notes.
    built = metric(serve, "corrector_chunk_builds_total")
    api.put(user, "cat", notes[2])
    eventually(lambda: metric(serve, "corrector_chunk_builds_total") > built)
    eventually(lambda: metric(serve, "corrector_encode_queue") == 0)
    assert chat(serve, user, note(id="cat"), "Who?", user=user)["memshift"]["chunk_hits"] == 1


def test_a_missing_chunk_is_computed_reported_and_built_for_next_time(serve, user, notes):
    parts = [user, note(notes[0]), "Where does Ana live?"]
    reply = chat(serve, *parts, user=user)
    assert reply["memshift"]["chunk_misses"] == 1
    assert reply["memshift"]["fallback"]["reason"] == "chunk_missing"
    assert answer(reply) == answer(chat(serve, *parts, user=user, memshift={"mode": "full"}))
    eventually(lambda: metric(serve, "corrector_encode_queue") == 0)
    assert chat(serve, "Again.", *parts, user=user)["memshift"]["chunk_hits"] == 1


def test_the_next_turn_computes_only_its_new_tokens(serve, api, user, notes):
    api.warm(user, *notes)
    messages = chat_body(user, *map(note, notes), "Where does Ana live?")["messages"]
    first = chat(serve, user=user, messages=messages)
    messages += [first["choices"][0]["message"], {"role": "user", "content": "And her cat?"}]
    report = chat(serve, user=user, messages=messages)["memshift"]
    assert report["session_tokens"] > 0
    assert report["exact_tokens"] + report["session_tokens"] >= first["usage"]["total_tokens"] - 2


def test_an_edit_reaches_the_next_prompt_and_a_deleted_note_is_unknown(serve, api, user):
    def ask(part, mode):
        return answer(chat(serve, part, "Where does Ana live?", user=user, memshift={"mode": mode}))

    answers = []
    for text in ["Ana lives in Porto.\n", "Ana lives in Madrid.\n"]:
        api.put(user, "home", text)
        answers.append(ask(note(id="home"), "repair"))
        assert answers[-1] == ask(note(text), "full")
    assert answers[0] != answers[1]
    api.call("MemoryService", "DeleteMemory", owner={"user": user}, id="home")
    response = post_chat(serve, note(id="home"), "Where?", user=user)
    assert response.status_code == 404
    assert "'home'" in response.json()["error"]["message"]


def test_users_see_neither_each_others_notes_nor_chunks(serve, api, notes):
    users = ["a", "ab", "a_b", "a/b", "%", "..", "ana@example.com"]
    for index, name in enumerate(users):
        api.put(name, f"only-{index}", notes[1], skip_encoding=True)
        assert api.warm(name, notes[1]).encoded == 1
        assert post_chat(serve, note(id=f"only-{index - 1}"), user=name).status_code == 404
        assert post_chat(serve, note(id=f"only-{index}"), user=name, max_tokens=1).ok
    assert post_chat(serve, note(id="only-0")).status_code == 400


@pytest.mark.parametrize("mode", ["exact", "repair"])
def test_a_longer_request_changes_nothing_in_turn_or_in_parallel(serve, api, user, notes, mode):
    api.warm(user, *notes)
    short = [mode, *map(note, notes), "Where does Ana live?"]
    longer = [*short, " And what is her cat called?"]

    def ask(parts, mode=mode):
        return predict(serve, [{"role": "user", "content": parts}], user, mode=mode)[0]

    short, longer = (
        [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]
        for parts in (short, longer)
    )
    answers = [ask(parts) for parts in [short, longer, short]]
    with ThreadPoolExecutor(9) as pool:
        answers += pool.map(ask, [short, longer, short] * 3)
    # A batch rounds otherwise than a lone stream, which can turn a near tie.
    for other in answers[2::3] + answers[3::3]:
        assert_same("again", answers[0], other, answers[1])
    assert_same("exact", ask(short, "full"), ask(short, "exact"), answers[1])


def test_a_stream_equals_the_whole_reply(serve):
    question = "Repeat this exactly: 東京 👩‍👩‍👧"
    whole = chat(serve, question, max_tokens=24)
    response = post_chat(
        serve, question, max_tokens=24, stream=True, stream_options={"include_usage": True}
    )
    *chunks, usage, done = events(response)
    assert response.headers["Content-Type"] == "text/event-stream"
    assert chunks[0]["choices"][0]["delta"]["role"] == "assistant"
    assert "".join(c["choices"][0]["delta"].get("content", "") for c in chunks) == answer(whole)
    assert chunks[-1]["choices"][0]["finish_reason"] == whole["choices"][0]["finish_reason"]
    assert chunks[-1]["memshift"]["live_tokens"] == whole["usage"]["prompt_tokens"]
    assert (usage["choices"], done) == ([], "[DONE]")
    assert usage["usage"]["total_tokens"] == whole["usage"]["total_tokens"]


def test_stop_length_and_seed_are_honoured(serve):
    whole = chat(serve, STORY)
    assert whole["choices"][0]["finish_reason"] == "length"
    assert whole["usage"]["completion_tokens"] == 12
    stop = answer(whole)[10:17]
    stopped = chat(serve, STORY, stop=[stop])
    assert answer(stopped) == answer(whole).split(stop)[0]
    assert stopped["choices"][0]["finish_reason"] == "stop"
    drawn = [answer(chat(serve, STORY, temperature=1.5, seed=seed)) for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]


def test_models_lists_the_model(serve):
    (model,) = http(serve, "GET", "/v1/models").json()["data"]
    assert model["id"] == MODEL
    assert http(serve, "GET", f"/v1/models/{MODEL}").json() == model
    assert http(serve, "GET", "/v1/models/other").status_code == 404
    assert "no route" in http(serve, "GET", "/v1/embeddings").json()["error"]["message"]


BAD_BODIES = {
    "not valid JSON at byte": '{"messages": [{"role": "user", "content": "marzipan',
    "surrogate": '{"messages": [{"role": "user", "content": "\\ud83d"}]}',
    "UTF-8": b'{"messages": [{"role": "user", "content": "\xff"}]}',
    "nested": "[" * 100_000,
    "200000 JSON values": "[" * 1_000_000,
    "must be a JSON object": "[]",
    "messages must be": "{}",
    "over the limit": " " * (17 << 20),
    "memshift.recompute must be a number from 0 to 1": chat_body("x", memshift={"recompute": 1.5}),
    "memshift.mode": chat_body("x", memshift={"mode": "fast"}),
    "memshift.recompte is not supported": chat_body("x", memshift={"recompte": 0.2}),
    "use one of": chat_body("x", memshift={"method": "magic"}),
    "max_tokens": chat_body("x", max_tokens=0),
    "top_k must be": chat_body("x", top_k=-2),
    "n must be": chat_body("x", n=0),
    "messages[0].content[0].type": chat_body({"type": "image_url", "image_url": {}}),
    "messages[0].role": chat_body(messages=[{"role": "robot", "content": "x"}]),
    "context is 8192": chat_body("marzipan " * 4000),
    "past the model's context": chat_body("x" * (5 << 20)),
    "no prompt may have over": chat_body("x" * (8 << 20)),
    "at most 1000 memories": chat_body(*[note("x")] * 1001),
}


@pytest.mark.parametrize("message", BAD_BODIES)
def test_bad_input_gets_one_clear_error_and_the_server_lives_on(serve, message):
    body = BAD_BODIES[message]
    data = json.dumps(body) if isinstance(body, dict) else body
    response = http(serve, "POST", "/v1/chat/completions", data=data)
    assert response.status_code == 400
    assert message in response.json()["error"]["message"]
    assert response.json()["error"]["type"] == "invalid_request_error"
    assert post_chat(serve, "marzipan", max_tokens=1).ok
    assert "marzipan" not in response.text + serve.log() + page(serve, "/metrics")


def test_a_long_body_sent_as_curl_sends_it_is_read_as_json(serve):
    body = json.dumps(chat_body("Hello", max_tokens=1)) + " " * 20000
    headers = {"Content-Type": "application/x-www-form-urlencoded"}
    assert http(serve, "POST", "/v1/chat/completions", data=body, headers=headers).ok


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_hangs_up_frees_its_request(serve, stream):
    cancelled = 'worker_requests_total{code="CANCELLED"}'
    before = metric(serve, cancelled)
    body = json.dumps(chat_body("Count: 1, 2, 3, 4, 5, " + STORY, max_tokens=4000, stream=stream))
    host, port = serve.http.split(":")
    with socket.create_connection((host, int(port))) as connection:
        head = f"POST /v1/chat/completions HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n"
        connection.sendall((head + body).encode())
        eventually(lambda: metric(serve, "worker_kv_bytes") > 0)
    eventually(lambda: metric(serve, "worker_running_requests") == 0)
    assert metric(serve, cancelled) == before + 1
    assert metric(serve, "worker_kv_bytes") == 0


def test_the_chat_command_finds_notes_and_keeps_a_conversation(serve, api, user, notes):
    for index, text in enumerate(notes):
        api.put(user, str(index), text)
    flags = ["--server", serve.grpc, "--worker", serve.http, "--user", user, "--max-tokens", "16"]
    assert "Biscuit" in run("chat", *flags, "What is the name of Ana's cat?").stdout
    lines = run("chat", *flags, "--json", stdin="Any peanuts?\n\nAnd a cello?\n").stdout
    first, second = map(json.loads, lines.splitlines())
    assert (first["notes"], second["notes"][0]) == (["1"], "3")
    assert second["usage"]["prompt_tokens"] > first["usage"]["total_tokens"]
