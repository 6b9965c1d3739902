"""A stored response is its user's, expires, and goes with an erasure or a note that it names."""

import secrets

import pytest
from support.clients import Reflected, eventually, http, note

pytestmark = pytest.mark.usefixtures("both_records")


def respond(server, *parts, **fields):
    body = {"input": [{"role": "user", "content": list(parts) or "Hi"}], "max_output_tokens": 1}
    return http(server, "POST", "/v1/responses", json=body | fields)


def stored(server, *parts, **fields):
    reply = respond(server, *parts, **fields).json()
    assert reply["store"]
    return reply["id"]


def kept(server, *ids):
    return [http(server, "GET", f"/v1/responses/{id}").status_code == 200 for id in ids]


@pytest.fixture
def start(tier, tiny):
    return lambda *flags: tier.start("serve", "--random-weights", *flags, model=tiny)


def test_it_is_its_users_at_any_worker_and_only_that_outlives_a_restart(tier, tiny):
    store = tier.start("store")
    corrector = tier.start("corrector", "--store", store.grpc, "--random-weights", model=tiny)
    first, second = (tier.worker(corrector, "--random-weights", model=tiny) for _ in range(2))
    anas, nobodys, deleted = stored(first, user="ana"), stored(first), stored(first, user="ana")
    for previous, owner in [(anas, "ana"), (nobodys, None)]:
        for user in ("ana", "ben", None):
            response = respond(second, previous_response_id=previous, user=user)
            assert response.status_code == (200 if user == owner else 404)
    assert http(second, "DELETE", f"/v1/responses/{deleted}").json()["deleted"]
    unstored = respond(first, user="ana", store=False).json()["id"]
    for server in first, second, corrector, store:
        server.stop()
    server = tier.start("serve", "--random-weights", model=tiny)
    assert kept(server, anas, nobodys, deleted, unstored) == [True, False, False, False]


def test_it_goes_with_a_note_that_it_or_an_earlier_turn_names(start):
    server = start()
    api = Reflected(server)
    for owner in {"user": "ana"}, {"space": "team"}:
        for name in "ab":
            api.call(
                "MemoryService", "PutMemory", memory={"owner": owner, "id": name, "text": "Text."}
            )
    own = stored(server, note(id="a"), user="ana")
    later = stored(server, previous_response_id=own, user="ana")
    shared = [stored(server, note(id="a", space="team"), user=user) for user in ("ben", None)]
    other = stored(server, note(id="b"), note(id="b", space="team"), user="ana")
    api.put("ana", "a", "Edited.")
    assert kept(server, own, later) == [True, True]
    api.call("MemoryService", "DeleteMemory", owner={"user": "ana"}, id="a")
    assert kept(server, own, later, *shared) == [False, False, True, True]
    api.call("MemoryService", "DeleteMemory", owner={"space": "team"}, id="a")
    assert kept(server, *shared, other) == [False, False, True]
    api.call("MemoryService", "EraseOwner", owner={"space": "team"})
    assert kept(server, other) == [False]


def test_an_erasure_leaves_none_of_the_users_and_no_anonymous_one(tier, start):
    server = start("--compression", "none")
    secret, anonymous = secrets.token_hex(16), secrets.token_hex(16)

    def on_disk(text):
        return any(text.encode() in f.read_bytes() for f in tier.data.rglob("*") if f.is_file())

    ids = [
        stored(server, {"text": secret}, user="ana"),
        stored(server, {"text": anonymous}),
        stored(server, user="ben"),
    ]
    assert (on_disk(secret), on_disk(anonymous)) == (not tier.records, False)
    Reflected(server).call("MemoryService", "EraseOwner", owner={"user": "ana"})
    assert kept(server, *ids) == [False, False, True]
    server.stop()
    assert not on_disk(secret)


def test_it_expires(start):
    server = start("--response-ttl", "1")
    ids = stored(server, user="ana"), stored(server)
    eventually(lambda: kept(server, *ids) == [False, False])
