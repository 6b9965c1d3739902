"""One tenant floods, stalls, abandons and erases, while another chats."""

import contextlib
import itertools
import json
import random
import string
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import grpc
import pytest
from support.clients import Reflected, chat_body, eventually, http, metric, note
from support.processes import run
from support.prompts import chat_prompt

POOL_ROWS = 4096


def noise(size):
    return "".join(random.choices(string.ascii_letters, k=size))


@pytest.fixture
def scene(tier, tiny, tmp_path, notes):
    """The quiet tenant has sessions, a cached prompt, and chunks."""
    keys = {
        t: run("key", "add", "--keys", tmp_path / "keys", "--tenant", t).stdout.strip()
        for t in ("quiet", "flood")
    }
    config = json.loads((tiny / "config.json").read_text())
    row = 4 * config["num_hidden_layers"] * config["num_key_value_heads"] * config["head_dim"]
    flags = [
        "--kv-pool",
        f"{POOL_ROWS * row}B",
        "--chunk-cache",
        f"{1024 * row}B",
        "--kv-disk-budget",
        f"{2048 * row}B",
    ]
    server = tier.start(
        "serve",
        "--random-weights",
        "--keys",
        tmp_path / "keys",
        "--max-requests",
        "8",
        *flags,
        model=tiny,
    )
    apis = {t: Reflected(server, ("authorization", f"Bearer {key}")) for t, key in keys.items()}

    def post(tenant, *parts, **fields):
        body = chat_body(*parts, **{"user": "ana", "max_tokens": 2} | fields)
        return http(
            server,
            "POST",
            "/v1/chat/completions",
            json=body,
            headers={"Authorization": f"Bearer {keys[tenant]}"},
        )

    apis["quiet"].warm("ana", *notes)
    texts = [noise(100) for _ in range(5)]
    for text in texts[:4]:
        post("quiet", text, memshift={"session": text})
    post("quiet", texts[4])
    turns = itertools.count()

    def check_quiet():
        sessions = apis["quiet"].call("SessionService", "ListSessions", user="ana").sessions
        assert len(sessions) == 4
        assert post("quiet", texts[4]).json()["memshift"]["fresh_tokens"] == 1
        report = post("quiet", *map(note, notes), "?", memshift={"method": "naive"}).json()[
            "memshift"
        ]
        assert "fallback" not in report
        assert apis["quiet"].warm("ana", *notes).encoded == 0
        assert metric(server, "corrector_store_lease") == 1
        return next(turns)

    return SimpleNamespace(server=server, post=post, flood=apis["flood"], check_quiet=check_quiet)


@contextlib.contextmanager
def repeating(*jobs):
    """Runs each over and over, on a thread of its own."""
    stop = threading.Event()

    def repeat(job):
        while not stop.is_set():
            job()

    with ThreadPoolExecutor(len(jobs)) as pool:
        running = [pool.submit(repeat, job) for job in jobs]
        try:
            yield
        finally:
            stop.set()
        for job in running:
            job.result()


def test_a_flood_of_chats_notes_and_erasures_takes_only_its_own_share(scene):
    seen = []

    def chat():
        reply = scene.post(
            "flood", noise(900), user=noise(4), memshift=random.choice([{}, {"session": "s"}])
        )
        seen.append(reply.status_code)
        if not reply.ok:
            time.sleep(0.1)

    def erase():
        receipt = scene.flood.call("MemoryService", "EraseOwner", owner={"user": "nobody"})
        assert receipt.lapsed_processes == 0
        time.sleep(0.5)

    with repeating(*[chat] * 12, erase, lambda: scene.flood.warm("bo", noise(300))):
        eventually(
            lambda: (
                scene.check_quiet() > 2
                and seen.count(200) > 30
                and metric(scene.server, "store_evicted_chunks_total") > 0
            )
        )
    assert set(seen) == {200, 429}
    scene.check_quiet()
    assert metric(scene.server, 'corrector_chunk_lookups_total{result="stored"}') == 0


def test_abandoned_tickets_stop_at_the_tenants_share(scene):
    def stage_many():
        for _ in range(9):
            scene.flood.call("CorrectorService", "Stage", prompt=chat_prompt("bo", noise(900)))

    with pytest.raises(grpc.RpcError, match="share of the pool"):
        stage_many()
    scene.check_quiet()


def test_a_reader_that_stalls_is_cut_off(scene):
    options = [
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", 1024),
        ("grpc.enable_http_proxy", 0),
    ]
    scene.flood.channel = grpc.insecure_channel(scene.server.grpc, options)
    stream = scene.flood.call("CorrectorService", "Prefill", prompt=chat_prompt("bo", noise(1500)))
    next(stream)
    assert metric(scene.server, "corrector_running_prefills") == 1
    scene.check_quiet()
    eventually(lambda: metric(scene.server, "corrector_running_prefills") == 0)
    with pytest.raises(grpc.RpcError, match="CANCELLED"):
        list(stream)
