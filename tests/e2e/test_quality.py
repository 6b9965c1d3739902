"""`eval`, `doctor`, the codecs and the shadow audit, on a real model."""

import json
import signal
import subprocess
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.clients import Reflected, answer, chat, chat_body, eventually, kl, metric, note
from support.processes import MODEL, binary, environment, error_line, run

FACTS = [
    ("I moved to Porto in January.", "Where did Ana move to?", "Porto", 4),
    ("My cat is called Biscuit.", "What is Ana's cat called?", "Biscuit", 4),
    ("I began the cello in 2021.", "When did Ana begin the cello?", 2021, 2),
    ("My hobbies are chess and sailing.", "What are Ana's hobbies?", "chess, sailing", 1),
]


@pytest.fixture
def locomo(tmp_path):
    sample = {
        "sample_id": "<one>",
        "conversation": {
            "session_1_date_time": "8 May",
            "session_1": [{"speaker": "Ana", "text": fact[0]} for fact in FACTS],
        },
        "session_summary": {"session_1_summary": "Ana spoke of Porto, her cat and her hobbies."},
        "observation": {"session_1_observation": {"Ana": [[f[0], "D1:1"] for f in FACTS]}},
        "qa": [{"question": q, "answer": a, "category": c} for _, q, a, c in FACTS],
    }
    (tmp_path / "locomo.json").write_text(json.dumps([sample]))
    files = ["--data", tmp_path / "locomo.json", "--out", tmp_path / "out"]
    return ["eval", "locomo", "--model", MODEL, "--kv-pool", "64MiB", "--json", *files]


def report(*arguments):
    result = run(*arguments, timeout=600)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_locomo_scores_each_variant_and_resumes_after_a_kill(locomo, tmp_path):
    command = [*locomo, "--methods", "cover,naive@none,default@1,cover@int2,default,reordered"]
    with subprocess.Popen([binary(), *command], env=environment()) as first:
        eventually(lambda: any(f.stat().st_size for f in tmp_path.glob("out/*.partial.jsonl")))
        first.send_signal(signal.SIGKILL)
    (partial,) = tmp_path.glob("out/*.partial.jsonl")
    kept = partial.read_text().splitlines()[0]
    partial.write_text(kept + '\n{"version": 1, "ca')

    result = run(*command, timeout=600)
    assert "Resuming after 1 questions" in result.stderr
    found = json.loads(result.stdout)
    methods = found["methods"]
    assert [entry["cases"] for entry in methods.values()] == [4] * 7
    assert methods["default@1"]["kl"] < 0.002 < methods["cover"]["kl"]
    assert methods["cover"]["kl"] < methods["naive@none"]["kl"]
    assert methods["reordered"]["kl"] > 0.002
    assert methods["default@1"]["cost"] == methods["full"]["cost"] == 1
    assert 0.12 <= methods["cover"]["cost"] < 0.13 < methods["default"]["cost"]
    assert methods["full"]["f1"] > 0
    assert set(methods["full"]["categories"]) == {"multi_hop", "temporal", "single_hop"}
    assert methods["cover@int2"]["bytes_per_token"] < methods["default"]["bytes_per_token"]

    page = Path(found["report"])
    assert page.with_suffix(".jsonl").read_text().splitlines()[0] == kept
    assert not partial.exists()
    assert len(ElementTree.parse(page.with_suffix(".svg")).findall("{*}circle")) == 6
    assert "<svg" in page.read_text()


def test_locomo_takes_the_graph_shape_and_skips_answers(locomo):
    flags = ["--shape", "graph", "--limit", "1", "--no-generate", "--methods", "epic"]
    entry = report(*locomo, *flags, "--recompute", "0.5", "--codec", "int4")["methods"]["epic"]
    assert (entry["cases"], entry["codec"], entry["kl_interval"]) == (1, "int4", None)
    assert 0.5 <= entry["cost"] < 0.55
    assert "f1" not in entry


def test_locomo_names_the_place_of_a_fault(locomo, tmp_path):
    assert "only <one>" in error_line(run(*locomo, "--conversations", "two"))
    assert "use one of" in error_line(run(*locomo, "--methods", "blend"))
    data = tmp_path / "locomo.json"
    data.write_text(data.read_text()[:200])
    assert "locomo.json: parse error at line 1, column 201" in error_line(run(*locomo))


def test_replay_keeps_its_sides_apart_and_reads_stored_notes(serve, api, user, notes, tmp_path):
    api.put(user, "cat", notes[2], skip_encoding=True)
    parts = [*map(note, notes[:2]), note(id="cat"), "What is Ana's cat called?"]
    tools = [{"type": "function", "function": {"name": "find", "parameters": {}}}]
    bodies = [chat_body(*parts, user=user), chat_body(*parts, user=user, tools=tools)]
    bodies.append(chat_body("word " * 9000))
    log = tmp_path / "log.jsonl"
    log.write_text("\n".join(map(json.dumps, bodies)))
    command = ["eval", "replay", log, "--model", MODEL, "--kv-pool", "64MiB", "--json"]
    assert "line 1: messages[0].content[2].memory" in error_line(run(*command))

    command += ["--server", serve.grpc]
    found = report(*command, "--method", "naive", "--context", "none")
    # A repair that found the exact side's prefix would show no drift.
    assert found["all"]["kl"] > 0.02
    assert found["all"]["cases"] == found["sizes"][0]["cases"] == 2
    assert found["all"]["changed_answers"] >= 1
    assert found["skipped"][0].startswith("line 3: ")
    assert report(*command, "--cold", "--limit", "1")["all"]["kl"] < 0.002


def test_doctor_names_the_smallest_ratio_within_a_kl():
    command = ["doctor", "--model", MODEL, "--kv-pool", "64MiB", "--seconds", "0"]
    found = report(*command, "--json", "--max-kl", "0.00001")
    assert (found["suits"], found["recompute"]) == (False, 1)
    kls = {entry["recompute"]: entry["kl"] for entry in found["ratios"]}
    assert kls[0.5] < kls[0.05]
    assert all(entry["right"] in (0, 1) and entry["cases"] == 1 for entry in found["ratios"])
    # One question is no verdict, whatever it shows.
    text = run(*command, "--max-kl", "100", timeout=600).stdout
    assert "a first look" in text
    assert "Repair suits" not in text


def test_each_codec_is_read_back_from_the_store_and_takes_less_of_it(tier, notes):
    store = tier.start("store")
    text = "".join(notes)
    parts = [{"text": "Notes:\n"}, {"text": text, "memory": {}}, {"text": "Ana's cat is called"}]
    prompt = {"user": "ana", "segments": {"parts": parts}}
    sizes, logits = {}, {}
    for codec in ("bf16", "int8", "int4", "int2"):
        flags = ["--codec", codec, "--chunk-cache", "1", "--kv-pool", "64MiB"]
        corrector = tier.start("corrector", "--store", store.grpc, *flags)
        client = Reflected(corrector)
        assert client.warm("ana", text).encoded == 1
        sizes[codec] = metric(store, "store_chunk_bytes") - sum(sizes.values())
        trailer = client.prefill(prompt)[2]
        assert metric(corrector, 'corrector_chunk_lookups_total{result="stored"}') == 1
        logits[codec] = list(trailer.logits)
        if codec == "bf16":
            unread = {"segments": {"parts": [parts[0], parts[2]]}}
            lost = kl(logits[codec], list(client.prefill(unread)[2].logits))
        assert corrector.stop() == 0
    assert sizes["int4"] <= 0.33 * sizes["bf16"]
    assert sizes["int2"] <= 0.21 * sizes["bf16"]
    assert kl(logits["bf16"], logits["int8"]) < 0.005
    int8, int4, int2 = (kl(logits["bf16"], logits[codec]) for codec in ("int8", "int4", "int2"))
    print(f"KL {int8:.4f}, {int4:.4f} and {int2:.4f}; {lost:.4f} without the note")
    assert max(int8, int4) < lost / 200  # Both are as small as rounding, which decides their order.
    assert max(int8, int4) < int2 < lost / 30


def test_the_audit_measures_repaired_requests_only(tier, serve, notes):
    server = tier.start("serve", "--audit-rate", "1", "--default-recompute", "0.5")
    client = Reflected(server)
    client.warm("ana", *notes)
    question = "What is Ana's cat called?"
    assert answer(chat(server, *map(note, notes), question, memshift={"mode": "full"}))
    reply = chat(server, *map(note, notes), question, user="ana")["memshift"]
    guard = reply["guard"]
    assert 0 <= reply["probe_tokens"] - guard["chosen_tokens"] - reply["repaired_tokens"] <= 1
    assert guard["setting"] == "normal"
    eventually(lambda: metric(server, "corrector_audits_total") == 1)
    before = metric(server, "corrector_audit_kl_sum")

    parts = [*({"text": text, "memory": {}} for text in notes[::-1]), {"text": question}]
    prompt = {"user": "ana", "segments": {"parts": parts}}
    repaired = client.prefill(prompt, reuse={"method": "naive"})[2].logits
    full = client.prefill(prompt, reuse={"mode": "MODE_FULL"})[2].logits
    eventually(lambda: metric(server, "corrector_audits_total") == 2)
    drift = metric(server, "corrector_audit_kl_sum") - before
    assert drift == pytest.approx(kl(list(full), list(repaired)), rel=0.05)
    assert metric(serve, "corrector_audits_total") == 0
