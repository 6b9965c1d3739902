"""The Python client. Each test of `client` runs on the plain one and on the asynchronous one."""

import asyncio
import inspect
import subprocess
import sys
from pathlib import Path

import memshift
import numpy
import pytest
from memshift import NewMemory, Prompt, memory_part, text_part
from memshift._ring import Ring
from support import agent
from support.clients import eventually, metric
from support.proxy import Proxy

ROOT = Path(__file__).parents[2]
HELLO = [{"role": "user", "content": "Hello"}]


class Blocking:
    """Calls an asynchronous client, or its stream, as if it were the plain one."""

    def __init__(self, target, loop):
        self._target, self._loop = target, loop

    def __getattr__(self, name):
        value = getattr(self._target, name)

        async def call(args, kwargs):
            result = value(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        def blocking(*args, **kwargs):
            result = self._loop.run_until_complete(call(args, kwargs))
            return Blocking(result, self._loop) if hasattr(result, "__aiter__") else result

        return blocking if callable(value) else value

    def __iter__(self):
        items = aiter(self._target)
        while item := self._loop.run_until_complete(anext(items, None)):
            yield item


@pytest.fixture(params=["plain", "async"])
def connect(request):
    loop, clients = asyncio.new_event_loop(), []

    def connect(*args, **options):
        if request.param == "plain":
            clients.append(memshift.Client(*args, **options))
        else:
            clients.append(Blocking(memshift.AsyncClient(*args, **options), loop))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()
    loop.close()


@pytest.fixture
def client(connect, serve):
    return connect(serve.grpc, worker=serve.http)


def test_notes_come_back_whole(client, user):
    metadata = {"big": 2**63, "tags": ["é", None]}
    first = client.put("Ana\u2028lives in Porto", user=user, metadata=metadata, encode=False)
    assert (first.user, first.space, first.metadata) == (user, None, metadata)
    assert client.get(first.id, user=user) == first
    batch = [
        NewMemory(text, user=user, id=f"z{i}") for i, text in enumerate(["a cat", "", "a dog"])
    ]
    results = client.put_many(batch, encode=False)
    assert [result.outcome for result in results] == ["created", "refused", "created"]
    assert isinstance(results[1].error, memshift.InvalidRequestError)
    assert [note.id for note in client.list(user=user, page_size=2)] == [first.id, "z0", "z2"]
    assert [note.text for note in client.get_many(["z2", "z0"], user=user)] == ["a dog", "a cat"]
    assert [hit.memory for hit in client.search("porto", user=user)] == [first]
    client.delete(first.id, user=user)
    with pytest.raises(memshift.NotFoundError):
        client.delete(first.id, user=user)
    with pytest.raises(ValueError, match="user or a space"):
        client.get("z0")


def test_a_write_whose_reply_is_lost_happens_once(connect, serve, user):
    with Proxy(serve.grpc) as proxy:
        client = connect(proxy.address)
        proxy.cut_after(0, marker=b"only once")
        note = client.put("only once", user=user, encode=False)
        assert list(client.list(user=user)) == [note]
        proxy.cut_after(0, marker=bytes([0, 0, 5, 0, 0]))  # The frame of an empty message.
        client.delete(note.id, user=user)
        assert (proxy.cuts, list(client.list(user=user))) == (2, [])


def test_a_server_that_is_down_is_given_up_on(connect):
    with Proxy("127.0.0.1:0") as proxy:
        client = connect(proxy.address, worker=proxy.address, retries=1)
        with pytest.raises(memshift.UnavailableError):
            client.get("a", user="ana")
        with pytest.raises(memshift.UnavailableError):
            client.chat(HELLO)


def test_a_chat_is_retried_only_before_its_first_chunk(connect, serve):
    with Proxy(serve.http) as proxy:
        client = connect(worker=f"http://{proxy.address}/v1")
        proxy.cut_after(0)
        whole = client.chat(HELLO, max_tokens=5, temperature=0)
        chunks = client.chat_stream(HELLO, max_tokens=5, temperature=0)
        text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
        assert (proxy.cuts, text) == (1, whole["choices"][0]["message"]["content"])
        proxy.cut_after(0, marker=b"[DONE]")
        with pytest.raises(memshift.UnavailableError):
            list(client.chat_stream(HELLO, max_tokens=5, temperature=0))
        with pytest.raises(memshift.InvalidRequestError, match="n must be"):
            client.chat(HELLO, n=0)


def test_a_prefill_gives_the_streams_bytes_as_arrays(client, api, user, notes, monkeypatch):
    rings, offer = [], Ring.offer
    monkeypatch.setattr(Ring, "offer", lambda ring: rings.append(offer(ring)) or rings[-1])
    assert client.warm(notes, user=user) == len(notes)
    content = [*map(memory_part, notes), text_part("word " * 60)]
    prompt = Prompt([{"role": "user", "content": content}], user=user, recompute=0.5)
    stream = client.prefill(prompt, rank=1, ranks=3)
    layers = list(stream)
    assert (stream.plan, stream.heads) == (client.plan(prompt), range(1, 2))
    assert (stream.report["chunk_hits"], len(stream.plan.memories)) == (len(notes), len(notes))
    assert [layer.index for layer in layers] == list(range(stream.plan.layout.layers))
    assert layers[0].keys.shape == (len(stream.token_ids), 1, 64)
    assert 0 < numpy.abs(layers[5].values.astype(numpy.float32)).max() < 100

    staged = client.stage(prompt)
    _, blocks, _ = api.prefill(
        None, staged={"ticket": staged.ticket, "cache_salt": staged.cache_salt}
    )
    for layer, block in zip(client.prefill(staged), blocks, strict=True):
        assert layer.keys.tobytes() + layer.values.tobytes() == block.data
        assert (layer.keys[:-1, 1:2] == layers[layer.index].keys[:-1]).all()
    assert [Path(f"/dev/shm{ring['name']}").exists() for ring in rings] == [False, False]
    client.release(staged)


def test_staged_kv_needs_its_own_tokens_and_counts_its_ranks(client, serve, user):
    prompt = Prompt(
        agent.transcript(3)[:-1], user=user, session="run", kv_budget=120, retention="intentkv"
    )
    staged = client.stage(prompt)
    assert len(staged.token_ids) == 120 < len(client.plan(prompt).token_ids)
    with pytest.raises(memshift.NotFoundError):
        client.prefill(memshift.StagedKv(staged.ticket, staged.token_ids[1:]))
    client.confirm_load(staged, rank=0, ranks=3)
    client.confirm_load(staged, rank=2, ranks=3)
    assert not client.release(staged)
    with pytest.raises(memshift.NotFoundError):
        client.prefill(staged)
    staged = client.stage(prompt)
    client.confirm_load(staged)
    assert client.release(staged)
    sessions = metric(serve, "corrector_sessions")
    client.delete_session("run", user=user)
    eventually(lambda: metric(serve, "corrector_sessions") < sessions)


def test_a_stream_that_is_cut_raises(connect, serve, monkeypatch, tmp_path):
    monkeypatch.setattr(memshift._ring, "FOLDER", tmp_path / "absent")
    with Proxy(serve.grpc) as proxy:
        proxy.cut_after(400_000)
        layers = []
        with pytest.raises(memshift.UnavailableError):
            layers.extend(connect(proxy.address).prefill(Prompt(HELLO, mode="full")))
        assert 0 < len(layers) < 30


def test_a_fresh_install_has_no_torch_and_runs_the_example(serve, tmp_path):
    uv = Path(sys.executable).with_name("uv")
    python = tmp_path / "bin/python"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, tmp_path], check=True)
    install = [uv, "pip", "install", "--quiet", "--system-certs", "--python", python]
    subprocess.run([*install, ROOT / "client/python"], check=True)
    installed = {path.name for path in tmp_path.glob("lib/*/site-packages/*")}
    assert "memshift" in installed
    assert "torch" not in installed
    example = [python, ROOT / "client/python/examples/agent.py", "--server", serve.grpc]
    lines = "Remember: Ana lives in Porto.\nWhere does Ana live?\n"
    talk = subprocess.run(
        [*example, "--worker", serve.http], input=lines, capture_output=True, text=True, check=True
    )
    assert "Porto" in talk.stdout.splitlines()[-1]
