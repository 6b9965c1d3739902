"""Which requests an outside engine's prefix cache may serve from each other's KV."""

import memshift
import pytest
from support.clients import eventually, http, note
from support.scripted_engine import scripted_worker

THINGS = ["locker", "bicycle", "garage", "mailbox", "suitcase", "cellar", "gate", "safe"] * 2
NOTES = [f"The code of {thing} {n} is {7919 * (n + 3)}.\n" for n, thing in enumerate(THINGS)]


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    with scripted_worker(tmp_path_factory.mktemp("salts")) as worker:
        yield worker


@pytest.fixture
def api(worker):
    return worker.engine.api


def turns(*texts):
    roles = ["user", "assistant"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


def ask(worker, messages, user, **options):
    body = {"messages": messages, "user": user, "memshift": options}
    reply = http(worker, "POST", "/v1/chat/completions", json=body)
    assert reply.status_code == 200, reply.text
    return worker.engine.body["cache_salt"], reply.json()["memshift"]


def salt(worker, messages, user, **options):
    return ask(worker, messages, user, **options)[0]


def with_notes(*texts):
    return [{"role": "system", "content": list(map(note, NOTES))}, *turns(*texts)]


def test_only_the_turns_of_one_users_conversation_share_a_salt(worker, user):
    first = salt(worker, turns("Hi"), user)
    assert salt(worker, turns("Hi", "Hello.", "And?"), user) == first
    assert salt(worker, turns("Hi"), user, mode="exact") == first
    others = [
        salt(worker, turns("Hi there"), user),
        salt(worker, turns("Hi"), user + "2"),
        salt(worker, turns("Hi"), user, session="a"),
        *(salt(worker, turns("Hi"), user, mode="full") for _ in range(2)),
        *(salt(worker, turns("Hi"), "") for _ in range(2)),
    ]
    assert len({first, *others}) == 1 + len(others)


def test_repaired_kv_serves_only_turns_that_need_no_more_of_it_whole(worker, api, user):
    api.warm(user, *NOTES)
    chat = ["What is the code of locker 0?"]
    first, report = ask(worker, with_notes(*chat), user)
    assert report["repaired_tokens"] > 0
    assert salt(worker, with_notes(*chat), user) == first
    others = [
        salt(worker, with_notes(*chat, "It is.", "What is the code of suitcase 12?"), user),
        *(salt(worker, with_notes(*chat), user, method="naive") for _ in range(2)),
        salt(worker, with_notes(*chat), user, mode="exact"),
    ]
    assert len({first, *others}) == 1 + len(others)


@pytest.mark.parametrize("change", ["edit", "delete", "erase", "erase a space"])
def test_what_is_taken_back_changes_the_salt(worker, api, user, change):
    api.put(user, "home", "Ana lives in Porto.")
    before, others = (salt(worker, turns("Hi"), name) for name in [user, "ben"])
    api.put(user, "cat", "A new note takes nothing back.")
    assert salt(worker, turns("Hi"), user) == before
    if change == "edit":
        api.put(user, "home", "Ana lives in Lima.")
    elif change == "delete":
        api.call("MemoryService", "DeleteMemory", owner={"user": user}, id="home")
    else:
        owner = {"user": user} if change == "erase" else {"space": "team"}
        api.call("MemoryService", "EraseOwner", owner=owner)
    eventually(lambda: salt(worker, turns("Hi"), user) != before)
    assert (salt(worker, turns("Hi"), "ben") == others) == (change != "erase a space")


def test_after_a_failed_load_the_engine_prefills_under_the_exact_salt(worker, api, user):
    api.warm(user, *NOTES)
    messages = with_notes("What is the code of locker 0?")
    worker.engine.loads = False
    try:
        used, report = ask(worker, messages, user)
    finally:
        worker.engine.loads = True
    assert report["fallback"]["reason"] == "hand_over_failed"
    assert "kv_transfer_params" not in worker.engine.body
    assert used == salt(worker, messages, user, mode="exact")


def test_a_ticket_takes_no_other_salt_and_skips_the_rows_that_are_held(worker, api, user):
    api.warm(user, *NOTES)
    parts = [*({"text": text, "memory": {}} for text in NOTES), {"text": "The locker?"}]
    prompt = {"user": user, "chat": {"messages": [{"role": "user", "parts": parts}]}}
    staged = api.call("CorrectorService", "Stage", prompt=prompt)
    plan = api.call("CorrectorService", "Plan", prompt=prompt, wants_salt=True)
    assert staged.plan.exact_salt == plan.exact_salt != staged.kv.shared_salt != ""
    tokens = list(staged.token_ids)

    def fetch(shared_salt, held_tokens):
        name = memshift.StagedKv(staged.kv.ticket, tokens, shared_salt, held_tokens)
        with memshift.Client(worker.corrector.grpc) as client, client.prefill(name) as stream:
            return next(iter(stream)).keys

    whole, rest = fetch("", 0), fetch(staged.kv.shared_salt, 100)
    assert (rest[100:] == whole[100:]).all()
    assert (whole[:100].any(), rest[:100].any()) == (True, False)
    with pytest.raises(memshift.MemshiftError, match="no KV is staged"):
        fetch(plan.exact_salt, 0)
    with pytest.raises(memshift.MemshiftError, match="held_tokens"):
        fetch("", len(tokens))
