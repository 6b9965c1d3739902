"""The reuse methods against plain statements of their formulas."""

import json
import random
import subprocess

import pytest
from reference.plain_repair import Llama, Repair
from reference.text_probe import BUILD
from support.clients import kl
from support.tiny_models import tiny_model

METHODS = "naive epic cacheblend prophetkv agentkvshift shift fit mix cover".split()  # noqa: SIM905
SAME = 0.001


@pytest.fixture(scope="module", params=[0, 12], ids=["alone", "behind_a_context"])
def both(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model = tiny_model("llama", "default", layers=4)
    model.save_pretrained(folder)
    rng = random.Random(1)

    def text(size):
        return rng.choices(range(512), k=size)

    label, prompt, notes = text(4), text(5), []
    for size, gap in [(57, 0), (19, 3), (99, 0), (40, 4)]:
        notes.append([len(prompt), size])
        prompt += label + text(size - 4 + gap)
    prompt += [label[1], *prompt[30:32], *prompt[120:122]]  # The question quotes the notes.
    given = {"context": text(request.param), "prompt": prompt, "notes": notes, "ratio": 0.15}
    process = subprocess.run(
        [BUILD / "tests/repair_probe", folder],
        input=json.dumps(given).encode(),
        capture_output=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr.decode()
    return json.loads(process.stdout), Repair(Llama(model), **given)


def test_every_method_has_a_formula(both):
    assert sorted(both[0]) == sorted(METHODS)


def test_agentkvshift_samples_each_sides_most_divergent_tokens(both):
    samples, plain = both[0]["agentkvshift"]["samples"], both[1]
    for note, sides in zip(plain.notes, samples, strict=True):
        for side, sample in enumerate(sides):
            # Scores are compared, not tokens, since rounding may swap a near tie.
            ours = sorted(plain.divergence[note[sample], side])
            expected = sorted(plain.divergence[plain.most_divergent(note, side), side])
            assert ours == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("method", METHODS)
def test_a_method_follows_its_formula_and_no_other(both, method):
    ours, plain = both[0][method], both[1]
    probes = ours["probes"]
    # Rounding may swap a near tie of measured scores.
    ties = 2 if method in ("cacheblend", "prophetkv", "agentkvshift", "mix") else 0
    assert len(set(probes) ^ set(plain.probes(method))) <= 2 * ties
    assert ours["cost"] == pytest.approx(plain.cost(method, probes))

    error = kl(plain.logits(method, probes, ours["samples"]), ours["logits"])
    other = "naive" if method in ("agentkvshift", "shift", "fit", "mix", "cover") else "fit"
    wrong = kl(plain.logits(other, probes or plain.even()), ours["logits"])
    print(f"{method}: KL {error:.5f}, and {wrong:.5f} with the correction of {other}")
    assert error < SAME < wrong
