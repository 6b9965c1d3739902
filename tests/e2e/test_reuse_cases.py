"""Prompts and models on which caches of KV are known to go wrong."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from support.clients import Reflected, eventually, kl, metric
from support.processes import error_line, run
from support.prompts import chat_prompt, joined, memory

FULL = {"mode": "MODE_FULL"}


def segments(user, *parts):
    return {"user": user, "segments": {"parts": parts}}


def tokens(count):
    return {"tokens": {"ids": [100 + index % 400 for index in range(count)]}}


def configure(model, **changes):
    file = model / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def test_odd_prompts_are_all_answered(api, user, notes):
    a, b, c = notes[:3]
    api.warm(user, a, b, c, "tea")
    for texts in [c, a, b], [a, a], ["tea"], []:
        prompt = segments(user, *map(memory, texts), *[{"text": "Hello"}] * (not texts))
        header, _, trailer = api.prefill(prompt, reuse={"recompute": 0.1})
        assert trailer.report.live_tokens == len(header.plan.token_ids)
        assert numpy.isfinite(trailer.logits).sum() == 49152


def test_error_falls_with_the_ratio_and_an_exact_prefix_is_untouched(api, user, notes):
    api.warm(user, *notes)
    exact = {"mode": "MODE_EXACT"}
    prefix = joined(*api.prefill(segments(user, tokens(37), {"text": "."}), reuse=exact)[:2])
    prompt = segments(user, tokens(37), *map(memory, notes[:2]), {"text": "Ana lives in"})
    header, blocks, full = api.prefill(prompt, reuse=FULL)
    rows, errors = as_floats(joined(header, blocks)), []
    for ratio in 0, 0.1, 0.5, 1:
        header, blocks, trailer = api.prefill(prompt, reuse={"recompute": ratio})
        assert trailer.report.exact_tokens == 37
        assert numpy.array_equal(joined(header, blocks)[:, :, :37], prefix[:, :, :37])
        errors.append(numpy.square(as_floats(joined(header, blocks)) - rows).mean())
    assert errors == sorted(errors, reverse=True)
    assert kl(full.logits, trailer.logits) <= 0.002


def as_floats(bits):
    return (bits.astype("<u4") << 16).view("<f4")


@pytest.mark.parametrize("kind", ["linear", "llama3", "yarn"])
def test_a_note_moves_to_any_position_under_scaled_rope(tier, tiny, notes, kind):
    scaling = {"rope_type": kind, "factor": 4, "original_max_position_embeddings": 4096}
    scaling |= {"low_freq_factor": 1, "high_freq_factor": 4} if kind == "llama3" else {}
    configure(tiny, num_hidden_layers=1, rope_scaling=scaling)
    api = Reflected(tier.start("serve", "--random-weights", "--codec", "bf16", model=tiny))
    api.warm("", notes[0])
    for before in [], [tokens(9000)]:
        prompt = segments("", *before, memory(notes[0]), {"text": "?"})
        direct = joined(*api.prefill(prompt, reuse=FULL)[:2])
        header, blocks, trailer = api.prefill(prompt, reuse={"method": "shift", "recompute": 0})
        assert trailer.report.repaired_tokens == len(notes[0])
        keys = as_floats(direct[0, 0])
        assert abs(as_floats(joined(header, blocks)[0, 0]) - keys).max() < 0.02 * abs(keys).max()


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "dynamic"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ({"model_type": "granitemoehybrid"}, "granitemoehybrid"),
        ({"quantization_config": {"quant_method": "bitsandbytes"}}, "bitsandbytes"),
        ({"num_local_experts": 8}, "num_local_experts"),
    ],
)
def test_what_the_pass_lacks_is_refused_by_name(tiny, changes, name):
    configure(tiny, **changes)
    flags = ["--model", tiny, "--random-weights", "--http", "127.0.0.1:0"]
    assert name in error_line(run("worker", *flags))


def test_a_working_set_that_fits_always_hits_and_repairs_leave_it_unchanged(tier, tiny):
    texts = [f"Note {number:02} of fifty.\n" for number in range(50)]
    size = len(texts[0]) * 1536  # The model's KV for each byte of text.
    flags = ["--random-weights", "--codec", "bf16", "--chunk-cache", str(60 * size)]
    server = tier.start("serve", *flags, "--repair-cache", "1", model=tiny)
    api, draw = Reflected(server), random.Random(1)
    api.warm("", *texts)

    def prefill(order, **reuse):
        return api.prefill(segments("", *map(memory, order), {"text": "?"}), reuse=reuse)

    def state():
        held = metric(server, 'corrector_kv_bytes{place="chunk_cache"}')
        plain = joined(*prefill(texts, method="naive", recompute=0)[:2])
        return held, metric(server, "store_chunk_bytes"), plain.tobytes()

    def hits(order):
        return prefill(order, recompute=0.1)[2].report.chunk_hits

    before = state()
    with ThreadPoolExecutor(100) as pool:
        assert set(pool.map(hits, [draw.sample(texts, 14) for _ in range(1000)])) == {14}
    assert state() == before
    assert metric(server, "corrector_chunk_builds_total") == 50


def test_an_exact_request_after_a_repaired_one_equals_a_cold_one(api, user, notes):
    api.warm(user, *notes)
    prompt = chat_prompt(user, user, *map(memory, notes), "What is Ana allergic to?")
    cold = api.prefill(prompt, reuse=FULL)[2]
    repaired = api.prefill(prompt, reuse={"recompute": 0})[2]
    exact = api.prefill(prompt, reuse={"mode": "MODE_EXACT"})[2]
    assert exact.report.repaired_tokens == exact.report.session_tokens == 0
    assert kl(cold.logits, exact.logits) <= 0.002 < kl(cold.logits, repaired.logits)


def test_a_background_build_that_fails_stops_no_later_one(tier, tiny):
    server = tier.start("serve", "--random-weights", "--kv-disk-budget", "2MiB", model=tiny)
    api = Reflected(server)
    api.put("ana", "long", "Its KV is past the disk budget. " * 100)
    for number in range(100):
        api.put("ana", str(number), f"Note {number}")
    eventually(lambda: metric(server, 'corrector_chunk_builds_total{result="ok"}') == 100)
    assert metric(server, 'corrector_chunk_builds_total{result="failed"}') == 1
