"""An answer's KV serves the turn after it."""

from contextlib import ExitStack

import pytest
from conftest import Tier
from support.clients import Reflected, answer, chat, eventually, metric, note

SECOND = {"role": "user", "content": "Thank you. And what else can you tell me?"}


@pytest.fixture(scope="module", params=["serve", "separate roles"])
def roles(request, tmp_path_factory):
    """The store, the corrector and the worker."""
    with ExitStack() as stack:
        tier = Tier(stack, tmp_path_factory.mktemp("data"))
        if request.param == "serve":
            yield [tier.start("serve", "--kv-pool", "128MiB")] * 3
            return
        store = tier.start("store")
        corrector = tier.start("corrector", "--store", store.grpc, "--kv-pool", "128MiB")
        yield store, corrector, tier.worker(corrector, "--kv-pool", "128MiB")


def question(*parts):
    text = {"type": "text", "text": "Tell me about Ana's cat, in several sentences."}
    return {"role": "user", "content": [*parts, text]}


def computed(reply):
    return reply["memshift"]["fresh_tokens"] + reply["memshift"]["probe_tokens"]


def new_tokens(worker):
    """Of the second message, with the template's text around it."""
    system = {"role": "system", "content": "Hi"}
    once, twice = (
        chat(worker, messages=[system, *[SECOND] * count], max_tokens=1, memshift={"mode": "full"})
        for count in (1, 2)
    )
    return twice["usage"]["prompt_tokens"] - once["usage"]["prompt_tokens"]


def first_turn(worker, *parts, **fields):
    """The messages of the second turn."""
    reply = chat(worker, messages=[question(*parts)], max_tokens=40, **fields)
    assert reply["usage"]["completion_tokens"] > 16
    return [question(*parts), {"role": "assistant", "content": answer(reply)}, SECOND]


def top_logprobs(reply):
    top = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    return {entry["token"]: entry["logprob"] for entry in top}


@pytest.mark.parametrize("kind", ["user", "no user", "session"])
def test_a_second_turn_computes_its_new_message_and_predicts_as_a_full_prefill(roles, user, kind):
    worker = roles[2]
    fields = {} if kind == "no user" else {"user": user}
    fields["memshift"] = {"session": "talk"} if kind == "session" else {}
    second = {"messages": first_turn(worker, **fields), "logprobs": True, "top_logprobs": 5}
    reply = chat(worker, **second, **fields)
    print(f"computed {computed(reply)} for a message of {new_tokens(worker)}")
    assert computed(reply) <= new_tokens(worker) + 8
    full = top_logprobs(chat(worker, **second, memshift={"mode": "full"}))
    best = max(full, key=full.get)
    assert top_logprobs(reply)[best] == pytest.approx(full[best], abs=0.05)


@pytest.mark.parametrize("session", [{}, {"session": "talk"}])
def test_so_does_one_that_follows_repaired_notes(roles, user, notes, session):
    _, corrector, worker = roles
    Reflected(corrector).warm(user, *notes)
    fields = {"user": user, "memshift": session}
    messages = first_turn(worker, *map(note, notes), **fields)
    reply = chat(worker, messages=messages, **fields)
    assert reply["memshift"]["session_tokens"] > 0
    chosen = reply["memshift"]["guard"]["chosen_tokens"]
    print(f"computed {computed(reply)}, with {chosen} chosen")
    assert computed(reply) <= new_tokens(worker) + 8 + chosen


def test_an_answer_serves_no_other_user_and_goes_with_its_note(roles, user, notes):
    store, corrector, worker = roles
    Reflected(store).put(user, "cat", notes[2], skip_encoding=True)
    fields = {"memshift": {"mode": "exact"}}
    messages = first_turn(worker, note(id="cat"), user=user, **fields)
    messages[0] = question(note(notes[2]))
    other = chat(worker, messages=messages, user="another", **fields)
    assert computed(other) > 60
    held = metric(corrector, "corrector_pool_rows")
    Reflected(store).call("MemoryService", "DeleteMemory", owner={"user": user}, id="cat")
    eventually(lambda: metric(corrector, "corrector_pool_rows") < held - 40)
    assert computed(chat(worker, messages=messages, user=user, **fields)) > 60
