"""Nothing that one user or tenant is told depends on another's text."""

import functools
import itertools
import json
import os

import memshift
import pytest
from gpu_check import shapes
from support.chunks import files_with, write_chunk
from support.clients import Reflected, chat, chat_body, eventually, http, metric, note
from support.memory_commands import texts
from support.processes import Server, run

SECRET = "The code of the vault is 4172 9035 2860, and it stays between us."
GUESSES = [SECRET[:end] + "0" * (len(SECRET) - end) for end in (0, 28, 33, len(SECRET))]


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """A server, and a key for each of two tenants."""
    folder = tmp_path_factory.mktemp("isolation")
    keys = [
        run("key", "add", "--keys", folder / "keys", "--tenant", t).stdout.strip() for t in "ab"
    ]
    model = ["--model", shapes.write_model(shapes.SMALL, folder / "m"), "--random-weights"]
    with Server(
        "serve",
        *model,
        "--data",
        folder / "data",
        "--keys",
        folder / "keys",
        "--max-context",
        "4096",
    ) as server:
        yield server, keys


def ask(shared, tenant, user, messages, **options):
    """What the caller is told of where the prompt's KV came from."""
    server, keys = shared
    body = {"messages": messages, "user": user, "max_tokens": 1, "memshift": options}
    headers = {"Authorization": f"Bearer {keys[tenant]}"}
    reply = http(server, "POST", "/v1/chat/completions", json=body, headers=headers).json()
    counts = [
        reply["memshift"][name] for name in ("session_tokens", "repaired_tokens", "chunk_hits")
    ]
    return reply["usage"]["prompt_tokens_details"]["cached_tokens"], *counts


def says(role, content, **fields):
    return {"role": role, "content": content, **fields}


PLACES = {
    "system": lambda text: [says("system", text), says("user", "Hello")],
    "user": lambda text: [says("user", text)],
    "memory": lambda text: [says("user", [note(text), {"type": "text", "text": "Hello"}])],
    "answer": lambda text: [says("user", "Hello"), says("assistant", text), says("user", "And?")],
}


@pytest.mark.parametrize("options", [{}, {"mode": "exact"}, {"session": "s"}], ids=str)
@pytest.mark.parametrize("place", PLACES)
def test_a_right_guess_looks_like_a_wrong_one(shared, place, options):
    mark = os.urandom(4).hex()

    def attempt(tenant, user, text):
        return ask(shared, tenant, user and f"{user}-{mark}", PLACES[place](mark + text), **options)

    # What comes before the secret is common, and is so before anyone guesses.
    for tenant, user in itertools.product((0, 1), "xyz"):
        attempt(tenant, user, user)
    first = attempt(0, "ana", SECRET)
    assert attempt(0, "ana", SECRET) != first
    for tenant in 0, 1:
        told = {attempt(tenant, f"bo{i}", guess) for i, guess in enumerate(GUESSES)}
        assert told == {attempt(tenant, "cy", "Nothing like it.")}
    assert attempt(1, "ana", SECRET) in told


def test_requests_without_a_user_match_only_whole_messages(shared):
    def cached(text):
        return ask(shared, 0, "", PLACES["system"](text))[0]

    cached(SECRET)
    assert len({cached(guess) for guess in GUESSES[:-1]}) == 1
    assert cached(SECRET) > 20


@pytest.mark.parametrize("user", ["", "bo"])
def test_learned_text_tells_nothing_to_a_guess_that_is_right_in_part(shared, user):
    mark = os.urandom(4).hex()
    start = f"The vault of {mark} is in the cellar of the old bank. "
    places = itertools.count()

    def attempt(tenant, user, text):
        """In a new place, and behind a first line of its own, so that no prefix is cached."""
        filler = "So.\n" * next(places)
        system = f"{os.urandom(4).hex()}\n\n{filler}{start}{text}\n{filler}"
        told = ask(shared, tenant, user, PLACES["system"](system), method="naive")
        eventually(lambda: metric(shared[0], "corrector_encode_queue") == 0)
        return told[1:]

    owner = user and "ana"
    assert [attempt(0, owner, SECRET)[-1] for _ in range(3)] == [0, 0, 1]
    for index, guess in enumerate(GUESSES if user else GUESSES[:-1]):
        assert attempt(0, user and f"{user}{index}", guess) == (0, 0, 0)
    assert attempt(1, owner, SECRET) == (0, 0, 0)


def test_a_long_system_prompt_is_shared_from_its_fourth_user_or_at_once_if_declared(shared):
    def cached(user, system, tenant=0, **fields):
        return ask(
            shared, tenant, user, [says("system", system, **fields), says("user", SECRET + user)]
        )[0]

    common, declared = "Be kind. " * 230, "Be brief. " * 200
    counts = [cached(f"user{i}", common) for i in range(20)]
    assert max(counts[:3]) < 20 < 2000 < min(counts[3:]) == max(counts[3:])
    assert max(cached("other", common[:-1]), cached("other", common, tenant=1)) < 20
    assert cached("ana", declared, shared=True) < 20 < 2000 < cached("bo", declared)


def test_kv_without_a_user_stays_off_disk_and_goes_with_any_erasure(tier, tiny, notes):
    server = tier.start("serve", "--random-weights", "--recall-cache", "0", model=tiny)
    ask = functools.partial(chat, server, *map(note, notes), "Hello")
    ask(memshift={"method": "naive"})
    eventually(lambda: metric(server, "corrector_chunk_builds_total") == len(notes))
    history = [says("user", text) for text in notes] * 2
    chat(server, messages=history, memshift={"session": "s", "kv_budget": 100})
    assert metric(server, 'corrector_kv_bytes{place="chunk_cache"}') > 0
    assert metric(server, "store_chunks") == metric(server, "store_page_bytes") == 0
    memshift.Client(server.grpc).erase(user="anyone")
    assert (
        metric(server, 'corrector_kv_bytes{place="chunk_cache"}')
        == metric(server, "corrector_sessions")
        == 0
    )
    assert ask(memshift={"mode": "exact"})["memshift"]["exact_tokens"] == 0


TEXT = 'Zoë\'s "lucky" locker at the\nriverside gym has the number 4172.'


@pytest.mark.parametrize("owner", [{"user": "ana"}, {"space": "team"}], ids=str)
def test_deleting_a_note_takes_its_kv_however_its_text_arrived_and_no_other(tier, tiny, owner):
    (tiny / "chat_template.jinja").write_text(
        "{% for m in messages %}<{{ m.role }}>"
        "{{ m.content | tojson if m.name else m.content }}{% endfor %}"
    )
    server = tier.start("serve", "--random-weights", model=tiny)
    client, api = memshift.Client(server.grpc), Reflected(server)
    client.put(TEXT, id="gone", encode=False, **owner)
    by_id = note(id="gone", **({"space": "team"} if "space" in owner else {}))
    arrivals = {
        "plain": chat_body(f"Known: {TEXT} Which?"),
        "json": chat_body(json.dumps({"memories": [TEXT]})),
        "inline": chat_body(note(f"- {TEXT}\n"), "Which?"),
        "escaped": chat_body(by_id, "Which?"),
        "unrelated": chat_body("Something else: ", note("Ana has a grey cat called Biscuit.\n")),
    }
    arrivals["escaped"]["messages"][0]["name"] = "ana"
    api.warm("ana", f"- {TEXT}\n", "Ana has a grey cat called Biscuit.\n")

    def held():
        places = [
            metric(server, f'corrector_kv_bytes{{place="{p}"}}') for p in ("pool", "chunk_cache")
        ]
        return metric(server, "corrector_sessions"), metric(server, "store_chunks"), *places

    def send(name):
        for options in {"mode": "exact"}, {"method": "naive"}, {"session": name}:
            chat(server, **arrivals[name] | {"user": "ana", "memshift": options})

    send("unrelated")
    _, _, pool, chunks = held()
    for name in list(arrivals)[:-1]:
        send(name)
    assert held()[:2] == (5, 2)
    client.delete("gone", **owner)
    eventually(lambda: held()[:3] == (1, 1, pool) and 0 < held()[3] < chunks)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_scrub_leaves_an_old_text_in_no_file(tier, restarts):
    flags = ["--compression", "none", "--scrub-interval"]
    store = tier.start("store", *flags, "9999" if restarts else "0.3")
    client = memshift.Client(store.grpc)
    client.put("marzipan", user="ana", id="diary")
    client.put("nougat", user="ana", id="edited")
    write_chunk(Reflected(store), "ana", note={"owner": {"user": "ana"}, "id": "diary"})
    traces = ["marzipan", "nougat", "diary", "kvkvkvkv"]
    eventually(lambda: all(files_with(tier.data, trace) for trace in traces))
    client.delete("diary", user="ana")
    client.put("tea", user="ana", id="edited")
    if restarts:
        store.stop()
        store = tier.start("store", *flags, "0.3")
    eventually(lambda: not any(files_with(tier.data, trace) for trace in traces))
    assert texts(store) == {"edited": "tea"}
