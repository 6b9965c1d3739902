"""Sessions that go on from the store, on a real model."""

import time

import memshift
import pytest
from support.agent import SYSTEM, transcript, turn
from support.clients import answer, eventually, metric, note

FACT = "Ana keeps her spare key under the green flowerpot."
OPTIONS = {"session": "s", "kv_budget": 150}


def history(*first):
    opening = [{"role": "user", "content": list(first) or "My cat is called Biscuit."}]
    return [SYSTEM, *opening, {"role": "assistant", "content": "Noted."}, *transcript(5)[1:]]


def asking(messages, question="What is my cat called?"):
    return [*messages, {"role": "user", "content": question}]


def assert_resumes(server, **options):
    reply = turn(server, "ana", asking(history()), 20, **options)
    assert reply["memshift"]["resumed_tokens"] > 400 > 4 * reply["memshift"]["fresh_tokens"]
    assert "Biscuit" in answer(reply)


@pytest.mark.parametrize("options", [OPTIONS, {"session": "s"}], ids=["pruned", "whole"])
def test_a_session_resumes_after_a_restart(tier, options):
    server = tier.start("serve")
    turn(server, "ana", history()[:-1], **options)
    assert server.stop() == 0
    server = tier.start("serve")
    assert turn(server, "bo", history()[:-1], **options)["memshift"]["resumed_tokens"] == 0
    assert_resumes(server, **options)


def test_a_session_moves_from_a_killed_corrector_to_another(tier, both_records):
    store = tier.start("store")
    first, second = (tier.start("corrector", "--store", store.grpc) for _ in range(2))
    turn(tier.worker(first), "ana", history()[:-1], **OPTIONS)
    # That call follows the turn's pages and its manifest.
    eventually(lambda: metric(store, 'store_calls_total{code="OK",method="DropPages"}') > 0)
    first.kill()
    assert_resumes(tier.worker(second), **OPTIONS)


def test_a_session_resumes_after_the_pool_has_evicted_it(tier):
    server = tier.start("serve", "--kv-pool", "16MiB")
    turn(server, "ana", history()[:-1], **OPTIONS)
    turn(server, "ana", asking(transcript(7, seed=1)), mode="full")
    assert metric(server, "corrector_sessions") == 0
    assert_resumes(server, **OPTIONS)


@pytest.mark.parametrize("owner", [{"user": "ana"}, {"space": "team"}], ids=str)
@pytest.mark.parametrize("how", ["named", "pasted", "erased"])
def test_pages_go_with_what_they_attended_to_across_restarts(tier, how, owner):
    server = tier.start("serve")
    with memshift.Client(server.grpc) as client:
        client.put(FACT, id="key", **owner)
        client.put("Ana's bicycle is yellow, with wooden mudguards.", id="other", **owner)
    part = note(id="key", **({"space": "team"} if "space" in owner else {}))
    messages = history(part if how == "named" else {"type": "text", "text": FACT})
    turn(server, "ana", messages[:-1], detect=False, **OPTIONS)
    assert server.stop() == 0

    store = tier.start("store")
    with memshift.Client(store.grpc) as client:
        client.delete("other", **owner)
        assert metric(store, "store_page_bytes") > 0
        client.erase(**owner) if how == "erased" else client.delete("key", **owner)
    assert metric(store, "store_page_bytes") == 0
    assert store.stop() == 0
    assert metric(tier.start("store"), "store_page_bytes") == 0


def test_pages_expire_while_the_store_is_down_and_do_not_outlive_its_crash(tier):
    server = tier.start("serve")
    turn(server, "ana", history()[:-1], **OPTIONS)
    assert server.stop() == 0
    time.sleep(1)
    server = tier.start("serve", "--session-ttl", "1")
    assert metric(server, "store_page_bytes") == 0
    assert server.stop() == 0

    server = tier.start("serve")
    turn(server, "ana", history()[:-1], **OPTIONS)
    assert server.stop() == 0
    store = tier.start("store")
    assert metric(store, "store_page_bytes") > 0
    store.kill()
    reply = turn(tier.start("serve"), "ana", asking(history()), 20, **OPTIONS)
    assert reply["memshift"]["fresh_tokens"] == reply["usage"]["prompt_tokens"]
    assert "Biscuit" in answer(reply)
