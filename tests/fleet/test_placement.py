"""Where chunks and sessions go, as pods come and go."""

import json

import grpc
import pytest
from servers.process import free_port
from support import agent
from support.clients import Reflected, chat, chat_body, eventually, http, metric, note
from support.hosts import Hosts

TEXTS = [f"Note {number}." for number in range(2000)]
SMALL = ["--random-weights", "--threads", "1"]


def test_a_new_address_moves_no_chunk_and_a_store_moves_only_its_share(
    tier, postgres, tiny, tmp_path
):
    tier.records, hosts, port, stores = postgres.new_database(), Hosts(tmp_path), free_port(), {}

    def start(name, address):
        stores[name] = tier.start("store", data=tmp_path / name, grpc=f"{address}:{port}")
        hosts.set("stores", *(store.grpc.split(":")[0] for store in stores.values()))

    def missing(count):
        eventually(lambda: metric(corrector, "corrector_stores") == count)
        return sum(api.warm("ana", *TEXTS[i : i + 500]).encoded for i in range(0, 2000, 500))

    for number, name in enumerate("abc", 2):
        start(name, f"127.0.0.{number}")
    (tmp_path / "context").write_text("A note.")
    flags = [*SMALL, "--chunk-cache", "1", "--encoding-context", tmp_path / "context"]
    corrector = tier.start(
        "corrector", "--store", f"stores:{port}", *flags, model=tiny, env=hosts.env
    )
    api = Reflected(corrector)
    assert missing(3) == len(TEXTS)
    assert all(550 < metric(store, "store_chunks") < 800 for store in stores.values())
    prompt = {
        "user": "ana",
        "segments": {"parts": [{"text": t, "memory": {}} for t in TEXTS[:40]] + [{"text": "?"}]},
    }
    assert api.prefill(prompt, reuse={"recompute": 0})[2].report.chunk_hits == 40

    stores["a"].stop()
    eventually(lambda: metric(corrector, "corrector_stores") == 2)
    start("a", "127.0.0.9")
    assert missing(3) == 0
    start("d", "127.0.0.5")
    moved = missing(4)
    print(f"a fourth store moved {moved} of {len(TEXTS)} chunks")
    assert 0.2 < moved / len(TEXTS) <= 0.3
    stores["d"].kill()
    assert missing(3) == 0


def test_stores_with_records_of_their_own_are_not_mixed(tier, tiny, tmp_path):
    stores = ",".join(tier.start("store", data=tmp_path / name).grpc for name in "ab")
    corrector = tier.start("corrector", "--store", stores, *SMALL, model=tiny)
    assert "must share their --records" in corrector.log()
    assert metric(corrector, "corrector_stores") == 1


@pytest.fixture
def pairs(tier, tiny):
    store = tier.start("store", "--log-format", "json")
    flags = [*SMALL, "--log-format", "json"]
    correctors = [tier.start("corrector", "--store", store.grpc, *flags, model=tiny) for _ in "ab"]
    both = ",".join(corrector.grpc for corrector in correctors)
    workers = [
        tier.start("worker", "--corrector", both, *flags, model=tiny, grpc=None) for _ in "ab"
    ]
    return store, correctors, workers


def test_a_session_sticks_to_one_corrector_and_any_other_tells_of_it_and_takes_it_over(pairs):
    _, correctors, workers = pairs
    messages = []

    def turn(worker):
        messages.extend([{"role": "assistant", "content": "Yes."}] * bool(messages))
        messages.append({"role": "user", "content": f"Question {len(messages)}"})
        reply = agent.turn(worker, "ana", messages, session="trip", kv_budget=50)
        return reply["memshift"]["session_tokens"], reply["usage"]["prompt_tokens"]

    def get(corrector):
        return (
            Reflected(corrector).call("SessionService", "GetSession", user="ana", id="trip").session
        )

    def listed(corrector):
        return [
            s.tokens
            for s in Reflected(corrector)
            .call("SessionService", "ListSessions", user="ana")
            .sessions
        ]

    *_, (reused, tokens) = map(turn, workers * 3)
    other, home = sorted(correctors, key=lambda corrector: metric(corrector, "corrector_sessions"))
    assert reused > 0
    assert [metric(c, "corrector_prefills_total") for c in (other, home)] == [0, 6]
    eventually(lambda: listed(other) == [tokens])
    assert str(get(other)) == str(get(home))
    Reflected(other).call("SessionService", "DeleteSession", user="ana", id="trip")
    eventually(lambda: metric(home, "corrector_sessions") == 0)
    with pytest.raises(grpc.RpcError, match="NOT_FOUND"):
        get(other)

    turn(workers[0])
    home.kill()
    turn(workers[0])  # It resumes or rebuilds, as the last turn has reached the store or not.
    assert metric(other, "corrector_sessions") == 1
    reused, tokens = turn(workers[1])
    assert (reused > 0, listed(other)) == (True, [tokens])


def test_a_request_id_crosses_the_services_in_json_logs(pairs):
    store, correctors, (worker, _) = pairs
    Reflected(store).put("ana", "a", "marzipan", skip_encoding=True)
    body, given = chat_body(note(id="a"), "?", user="ana"), 'a"b\\c'
    reply = http(worker, "POST", "/v1/chat/completions", json=body, headers={"X-Request-Id": given})
    assert reply.headers["x-request-id"] == given
    chat(worker, "Another")

    def calls():
        lines = "".join(server.log() for server in (store, *correctors, worker))
        assert "marzipan" not in lines
        entries = map(json.loads, lines.splitlines())
        return [
            entry["message"].split()[0] for entry in entries if entry.get("request_id") == given
        ]

    assert {"BatchGetMemories", "Prefill"} < set(calls())
    assert calls().count("Chat") == 1
