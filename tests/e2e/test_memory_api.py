"""Conditions, request ids, expiry, filters and usage, against a store's process."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime, timedelta, timezone

import grpc
import memshift
import pytest
from memshift import NewMemory, Prompt, Usage
from support.clients import Reflected, eventually, metric, note
from support.memory_commands import memory

ANA = {"user": "ana"}

pytestmark = pytest.mark.usefixtures("both_records")


@pytest.fixture
def client(store):
    with memshift.Client(store.grpc) as client:
        yield client


def after(seconds):
    return datetime.now(timezone.utc) + timedelta(seconds=seconds)


def test_parallel_puts_with_one_request_id_make_one_note_even_across_a_crash(tier, store):
    def put(api, text="tea"):
        memory = {"owner": ANA, "text": text}
        return api.call("MemoryService", "PutMemory", memory=memory, request_id="once")

    api = Reflected(store)
    with ThreadPoolExecutor(16) as pool:
        first, *others = pool.map(put, [api] * 16)
    assert others == [first] * 15
    store.kill()
    api = Reflected(tier.start("store"))
    assert put(api).SerializeToString() == first.SerializeToString()
    assert api.call("MemoryService", "GetUsage").notes == 1
    with pytest.raises(grpc.RpcError, match="another request has had this request id"):
        put(api, "coffee")


def test_a_late_retry_undoes_no_later_write(store, client):
    api = Reflected(store)
    notes = [{"owner": ANA, "id": "a", "text": "old"}, {"owner": ANA}, {"owner": ANA, "text": "b"}]

    def put():
        return api.call("MemoryService", "BatchPutMemories", memories=notes, request_id="put")

    def delete():
        api.call("MemoryService", "DeleteMemory", owner=ANA, id="a", request_id="delete")

    first = put()
    assert [result.error_code for result in first.results] == [0, 3, 0]
    delete()
    assert (put(), client.usage().notes) == (first, 1)
    client.put("new", id="a", **ANA)
    delete()
    assert client.get("a", **ANA).text == "new"


def test_etags_lose_no_update(client):
    first = client.put("0", id="count", if_absent=True, **ANA)
    with pytest.raises(memshift.ConflictError):
        client.put("0", id="count", if_absent=True, **ANA)

    def add_one(_):
        for _ in range(1000):
            note = client.get("count", **ANA)
            try:
                return client.put(str(int(note.text) + 1), id="count", if_etag=note.etag, **ANA)
            except memshift.ConflictError:
                continue

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(add_one, range(40)))
    last = client.get("count", **ANA)
    assert last.text == "40"
    for etag in first.etag, "":
        with pytest.raises(memshift.ConflictError):
            client.delete("count", if_etag=etag, **ANA)
    client.delete("count", if_etag=last.etag, **ANA)
    with pytest.raises(memshift.ConflictError):
        client.put("41", id="count", if_etag=last.etag, **ANA)


def test_an_expired_note_goes_with_its_kv(serve, user, notes):
    with memshift.Client(serve.grpc) as client:
        brief = client.put(notes[0], user=user, encode=False)
        client.warm([brief], user=user)
        chunks = metric(serve, "store_chunks")
        kept = client.put(notes[1], user=user, expire_time=after(4), encode=False)
        kept = client.put(notes[1], user=user, id=kept.id, encode=False)
        client.put(notes[0], user=user, id=brief.id, expire_time=after(4))
        eventually(lambda: client.usage(user=user).notes == 1)
        assert list(client.list(user=user)) == [kept]
        assert [hit.memory for hit in client.search("Ana", user=user)] == [kept]
        eventually(lambda: metric(serve, "store_chunks") == chunks - 1)
        with pytest.raises(memshift.InvalidRequestError, match="has passed"):
            client.put("late", user=user, expire_time=after(-5))


def test_filters_tell_types_and_digits_apart(client):
    values = [9, "9", None, 9007199254740993, 9007199254740992, [9], {"a": 9}, True, 1]
    notes = [
        NewMemory("tea", id=str(i), metadata={"v": v, "w": 0}, **ANA) for i, v in enumerate(values)
    ]
    client.put_many([*notes, NewMemory("tea", **ANA)])
    for index, value in enumerate(values):
        condition = {"eq": value} if isinstance(value, list) else value
        assert [note.id for note in client.list(filter={"v": condition}, **ANA)] == [str(index)]
        hits = client.search("tea", filter={"v": condition, "w": 0}, limit=1, **ANA)
        assert [hit.memory.id for hit in hits] == [str(index)]
    deep = {}
    for _ in range(100):
        deep = {"a": deep}
    with pytest.raises(memshift.InvalidRequestError, match="64 deep"):
        client.search("tea", filter=deep, **ANA)


def test_a_filtered_listing_goes_on_past_an_empty_page(store, client):
    for first in range(0, 11000, 1000):
        ids = range(first, first + 1000)
        client.put_many(NewMemory("t", id=f"{i:05}", metadata={"i": i}, **ANA) for i in ids)
    page = Reflected(store).call(
        "MemoryService", "ListMemories", owner=ANA, metadata_filter='{"i":10500}'
    )
    assert (len(page.memories), bool(page.next_page_token)) == (0, True)
    assert [note.id for note in client.list(filter={"i": 10500}, **ANA)] == ["10500"]


def test_usage_follows_any_writes(client):
    draw, sizes = random.Random(1), {}
    owners = [("user", "a"), ("user", "ab"), ("space", "a")]
    for _ in range(100):
        names = [(draw.choice(owners), str(draw.randrange(8))) for _ in range(3)]
        batch = [
            NewMemory("é" * draw.randint(1, 9), id=id, metadata={"n": 1}, **dict([o]))
            for o, id in names
        ]
        client.put_many(batch)
        sizes |= {name: 2 * len(note.text) + 7 for name, note in zip(names, batch, strict=True)}
        owner, id = draw.choice(list(sizes))
        client.delete(id, **dict([owner]))
        del sizes[owner, id]
        own = [size for (other, _), size in sizes.items() if other == owner]
        assert client.usage(**dict([owner])) == Usage(len(own), sum(own))
        assert client.usage() == Usage(len(sizes), sum(sizes.values()))


def test_lookalike_users_are_apart_in_lists_chats_and_erasures(tier, tiny):
    client = memshift.Client(tier.start("serve", "--random-weights", model=tiny).grpc)
    users = ["a", "ab", "a_b", "a/b", "%", "..", "ana@example.com"]
    for length, user in enumerate(users, 1):
        client.put("x" * length, user=user, id="note", encode=False)
    messages = [{"role": "user", "content": [note(id="note"), {"type": "text", "text": "?"}]}]
    for length, user in enumerate(users, 1):
        assert [found.text for found in client.list(user=user)] == ["x" * length]
        assert list(client.plan(Prompt(messages, user=user)).token_ids).count(ord("x")) == length
        assert client.erase(user=user).notes == 1
    with pytest.raises(memshift.InvalidRequestError, match="user is empty"):
        client.put("x", user="")


def test_odd_text_comes_back_whole_and_an_edit_keeps_the_creation_time(store, client):
    for text in "a\0b", "東京👩\u200d👩\u200d👧", "e\u0301":
        assert client.get(client.put(text, **ANA).id, **ANA).text == text
    row = '{"id": "a", "text": "%s", "created_at": "2024-11-03T01:30:00-07:00"}'
    assert "surrogate" in memory(store, "import", "-", stdin=row % "\\ud83d").stderr
    memory(store, "import", "-", stdin=row % "tea")
    edited = client.put("coffee", id="a", **ANA)
    assert edited.create_time == datetime(2024, 11, 3, 8, 30, tzinfo=timezone.utc)


def test_pages_give_each_survivor_once_across_a_delete(client):
    ids = [f"{number:03}" for number in range(251)]
    client.put_many(NewMemory("tea", id=id, **ANA) for id in ids)
    pages = client.list(page_size=100, **ANA)
    seen = [next(pages).id for _ in range(100)]
    for id in "050", "100", "200":
        client.delete(id, **ANA)
    assert seen + [found.id for found in pages] == [id for id in ids if id not in ("100", "200")]
