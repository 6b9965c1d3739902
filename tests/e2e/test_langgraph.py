"""Our store against LangGraph's own, and inside a real graph."""

import asyncio
import datetime
import random
import uuid
from typing import TypedDict

import memshift
import pytest
from langgraph.graph import START, StateGraph
from langgraph.store.memory import InMemoryStore
from memshift.langgraph import MemshiftStore
from support.chunks import files_with
from support.clients import eventually

VALUES = [
    {"text": "likes tea", "rank": 1},
    {"content": "é\n", "rank": 2, "about": {"kind": "food", "tags": [1, None]}},
    {"text": "", "rank": 3},
    {"text": 5, "rank": 2**63},
    {"text": "a", "rank": 0, "blob": "x" * 70_000},
]
FILTERS = [None, {"rank": 2}, {"rank": {"$gte": 1, "$lt": 3}}, {"about": {"kind": "food"}}]
FILTERS += [{"text": {"$ne": ""}}, {"about": {"tags": [1, None]}}]

pytestmark = pytest.mark.usefixtures("both_records")


@pytest.fixture
def client(serve):
    with memshift.Client(serve.grpc, worker=serve.http) as client:
        yield client


def contents(items):
    return sorted(((i.namespace, i.key, i.value) for i in items), key=lambda item: item[:2])


@pytest.mark.parametrize("user_label", [None, 0, 1])
def test_any_operations_give_what_langgraphs_own_store_does(client, user, user_label):
    ours, theirs = MemshiftStore(client, user_label=user_label), InMemoryStore()
    draw = random.Random(1)
    for _ in range(150):
        namespace = (user, *draw.choices(["a", "b", "a b"], k=draw.randrange(3)))
        key, value = draw.choice(["k", ".k", "a..k"]), draw.choice([*VALUES, None, None])
        for store in ours, theirs:
            store.put(namespace, key, value) if value else store.delete(namespace, key)
        got, expected = (filter(None, [store.get(namespace, key)]) for store in (ours, theirs))
        assert contents(got) == contents(expected)
        prefix, wanted = namespace[: draw.randint(1, 3)], draw.choice(FILTERS)
        found = ours.search(prefix, filter=wanted, limit=99)
        assert contents(found) == contents(theirs.search(prefix, filter=wanted, limit=99))
        assert ours.search(prefix, filter=wanted, offset=1, limit=2) == found[1:3]

    live = InMemoryStore()  # The first one still lists namespaces that were emptied.
    for item in theirs.search((user,), limit=99):
        live.put(item.namespace, item.key, item.value)
    for query in [{}, {"max_depth": 2}, {"suffix": ("a",)}, {"offset": 2, "limit": 3}]:
        for prefix in [(user,), (user, "*", "b")]:
            expected = live.list_namespaces(prefix=prefix, **query)
            assert ours.list_namespaces(prefix=prefix, **query) == expected


class State(TypedDict):
    said: str
    recalled: list[str]


def test_a_graph_remembers_and_a_chat_finds_its_notes(client, user, notes):
    store = MemshiftStore(client, user_label=1)

    async def remember(state, *, store):
        hits = await store.asearch(("memories", user), query=state["said"], limit=1)
        await store.aput(("memories", user), state["said"][:12], {"text": state["said"]})
        return {"recalled": [hit.value["text"] for hit in hits]}

    graph = StateGraph(State).add_node(remember).add_edge(START, "remember").compile(store=store)
    for text in notes:
        asyncio.run(graph.ainvoke({"said": text}))
    assert asyncio.run(graph.ainvoke({"said": "Any peanuts?"}))["recalled"] == [notes[1]]
    assert store.search(("memories", user + "2"), query="peanuts") == []
    pasted = memshift.Prompt([{"role": "user", "content": "".join(notes)}], user=user, detect=True)
    eventually(lambda: len(client.plan(pasted).memories) == len(notes))


@pytest.mark.parametrize(("user_label", "gone"), [(1, "zelda"), (None, "memories.zelda.tastes")])
def test_an_erasure_takes_the_labels_that_only_its_user_has(tier, user_label, gone):
    client = memshift.Client(tier.start("store", "--compression", "none").grpc)
    store = MemshiftStore(client, user_label=user_label)
    for user in "zelda", "bo":
        store.put(("memories", user, "tastes"), "k", {"text": "tea"})
    store.delete(("memories", "zelda", "tastes"), "k")
    for user in "memories", gone:
        client.erase(user=user)
    assert store.list_namespaces() == [("memories", "bo", "tastes")]
    assert client.usage().notes == 4
    assert files_with(tier.data, "zelda") == []


def test_order_dotted_filters_escapes_and_dates_are_as_in_the_sql_stores(client, user):
    store, day = MemshiftStore(client), datetime.datetime(2025, 1, 2)
    store.put((user,), "m", {"content": {"content": "Trips:\nWindow seats"}})
    store.put((user, "deeper"), "z", {"text": "tea", "who": {"plan": {"seats": 3}}})
    store.put((user,), "a", {"at": day, "id": uuid.UUID(int=1), "who": 1})

    def keys(**query):
        return [item.key for item in store.search((user,), **query)]

    assert (keys(), keys(offset=1, limit=1)) == (["a", "z", "m"], ["z"])
    assert keys(query="window") == ["m"]
    assert keys(filter={"who.plan.seats": {"$gte": 3}}) == ["z"]
    assert keys(filter={"at": day}) == ["a"]
    assert store.get((user,), "a").value["at"] == "2025-01-02T00:00:00"
