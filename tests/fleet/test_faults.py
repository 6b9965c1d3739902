"""Three stores, two correctors and two workers under load, while each thing fails in turn."""

import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy
import requests
from servers.process import free_port
from support.chunks import files_with
from support.clients import Reflected, answer, eventually, http, kl, metric, note, post_chat
from support.memory_commands import memory, texts
from support.postgres import Postgres
from support.prompts import chat_prompt

QUESTIONS = {"ana": "What is the name of Ana's cat?", "bo": "What is Ana allergic to?"}
GONE = "zelda@example.com"


class Fleet:
    def __init__(self, tier, folder):
        self.tier, self.folder, self.pods = tier, folder, {}
        names = ["store0", "store1", "store2", "store3", "corrector0", "corrector1"]
        self.addresses = {name: f"127.0.0.1:{free_port()}" for name in names}

    def start(self, name):
        role, flags = name[:-1], []
        if role != "store":
            below = "store" if role == "corrector" else "corrector"
            found = [address for other, address in self.addresses.items() if below in other]
            flags = [f"--{below}", ",".join(found), "--threads", "1", "--kv-pool", "128MiB"]
        # So that every repair reads its chunks from the stores.
        flags += ["--chunk-cache", "1", "--repair-cache", "1"] if role == "corrector" else []
        self.pods[name] = self.tier.start(
            role, *flags, data=self.folder / name, grpc=self.addresses.get(name)
        )

    def of(self, role):
        return [pod for name, pod in sorted(self.pods.copy().items()) if role in name]

    def is_whole(self):
        """Every pod is ready, and reaches all that it calls."""
        return (
            all(http(pod, "GET", "/healthz").ok for pod in self.pods.values())
            and {metric(pod, "corrector_stores") for pod in self.of("corrector")}
            == {len(self.of("store"))}
            and all(metric(pod, "corrector_store_lease") for pod in self.of("corrector"))
            and {metric(pod, "worker_correctors") for pod in self.of("worker")} == {2}
        )


class Load:
    """A request that fails is dropped. One that is answered must be right."""

    def __init__(self, fleet, notes):
        self.fleet, self.ids, self.stop = (
            fleet,
            list(map(str, range(len(notes)))),
            threading.Event(),
        )
        self.acknowledged, self.exact, self.drift = [], [], []
        for user, (id, text) in itertools.product(QUESTIONS, zip(self.ids, notes, strict=True)):
            Reflected(fleet.pods["store0"]).put(user, id, text)
        corrector = fleet.pods["corrector0"]
        eventually(lambda: sum(metric(store, "store_chunks") for store in fleet.of("store")) == 8)
        self.full = {user: self.logits(corrector, user, mode="MODE_FULL") for user in QUESTIONS}
        self.usual_drift = {user: self.repair(corrector, user) for user in QUESTIONS}
        self.unrepaired = {user: self.repair(corrector, user, 0) for user in QUESTIONS}
        self.usual_answer = {user: self.ask(fleet.pods["worker0"], user) for user in QUESTIONS}

    def logits(self, corrector, user, **reuse):
        prompt = chat_prompt(user, *({"memory": {"id": id}} for id in self.ids), QUESTIONS[user])
        return numpy.array(Reflected(corrector).prefill(prompt, reuse=reuse)[2].logits)

    def repair(self, corrector, user, ratio=0.1):
        return kl(self.full[user], self.logits(corrector, user, recompute=ratio))

    def ask(self, worker, user):
        parts = [*(note(id=id) for id in self.ids), QUESTIONS[user]]
        reply = post_chat(worker, *parts, user=user, max_tokens=6, memshift={"mode": "exact"})
        reply.raise_for_status()
        return answer(reply.json())

    def write(self, store, number):
        Reflected(store).put("writer", str(number), "tea", skip_encoding=True)
        self.acknowledged.append(str(number))

    def check_repair(self, corrector, number):
        user = list(QUESTIONS)[number // 2 % 2]
        self.drift.append((user, self.repair(corrector, user)))

    def check_exact(self, worker, number):
        user = list(QUESTIONS)[number // 2 % 2]
        self.exact.append(self.ask(worker, user) == self.usual_answer[user])

    def repeat(self, role, step):
        for number in itertools.takewhile(lambda _: not self.stop.wait(0.05), range(100_000)):
            pods = self.fleet.of(role)
            try:
                step(pods[number % len(pods)], number)
            except (grpc.RpcError, requests.RequestException):
                continue

    def goes_on(self):
        results = self.acknowledged, self.exact, self.drift
        before = list(map(len, results))
        eventually(
            lambda: all(len(now) > then + 1 for now, then in zip(results, before, strict=True))
        )


def test_nothing_is_lost_served_after_erasure_or_answered_worse(tier, tmp_path, notes):
    primary = tier.stack.enter_context(Postgres())
    standby = tier.stack.enter_context(Postgres(primary))
    tier.records, fleet = primary.url("postgres", standby), Fleet(tier, tmp_path)
    for name in "store0", "store1", "store2", "corrector0", "corrector1", "worker0", "worker1":
        fleet.start(name)
    eventually(fleet.is_whole)
    load = Load(fleet, notes)
    Reflected(fleet.pods["store0"]).put(GONE, "diary", "marzipan")
    Reflected(fleet.pods["corrector1"]).warm(GONE, *(f"Secret {number}" for number in range(24)))
    eventually(lambda: files_with(tmp_path / "store1", GONE))

    with ThreadPoolExecutor() as pool:
        steps = {"store": load.write, "corrector": load.check_repair, "worker": load.check_exact}
        loops = [pool.submit(load.repeat, *step) for step in steps.items()]
        try:
            for name in list(fleet.pods):
                fleet.pods[name].kill()
                if name == "store1":
                    assert (
                        memory(fleet.pods["store0"], "erase", "--force", user=GONE).returncode == 0
                    )
                if name == "store2":
                    shutil.rmtree(tmp_path / name)
                load.goes_on()
                fleet.start(name)
                assert files_with(tmp_path / name, GONE) == [] or name == "store0"
                eventually(fleet.is_whole)
            fleet.start("store3")
            load.goes_on()
            primary.crash()
            standby.sql("SELECT pg_promote()")
            load.goes_on()
            eventually(fleet.is_whole)
        finally:
            load.stop.set()
    for loop in loops:
        loop.result()

    print(len(load.acknowledged), "notes,", len(load.exact), "exact,", len(load.drift), "repaired")
    assert all(load.exact)
    for user, usual in load.usual_drift.items():
        drifts = [drift for asker, drift in load.drift if asker == user]
        worse = sum(drift > usual + 0.002 for drift in drifts)
        print(f"KL {usual:.3f}; under faults {numpy.mean(drifts):.3f}, worse in {worse}")
        # Errors can cancel, so a single answer may be further off with one note more computed.
        assert numpy.mean(drifts) <= usual
        assert max(drifts) <= max(usual + 0.002, load.unrepaired[user])
    for store in fleet.of("store"):
        assert set(load.acknowledged) <= texts(store, "writer").keys()
        assert texts(store, GONE) == {}
    for worker in fleet.of("worker"):
        assert post_chat(worker, note(id="diary"), user=GONE).status_code == 404
    assert Reflected(fleet.pods["corrector1"]).warm(GONE, "Secret 1", "Secret 2").found == 0
