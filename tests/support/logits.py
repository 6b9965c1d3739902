"""Every position's logits, from our forward pass and from transformers in float32."""

import os
import subprocess
from functools import partial
from pathlib import Path

import numpy
import torch
import transformers
from reference.text_probe import BUILD
from support.clients import kl
from tokenizers import Tokenizer

SAME = 0.001
# The second is the path of a CPU without bf16.
ISAS = [{}, {"ONEDNN_MAX_CPU_ISA": "AVX2"}]


def prose_ids(folder, count):
    text = (Path(__file__).parents[2] / "LICENSE").read_text()
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(" ".join(text.split())).ids
    assert len(ids) >= count
    return ids[:count]


def run_probe(model, ids, isa=None, bits=0):
    return subprocess.run(
        [BUILD / "tests/logits_probe", model, str(bits)],
        input=" ".join(map(str, ids)).encode(),
        capture_output=True,
        env=os.environ | (isa or {}),
        timeout=600,
    )


def our_logits(model, ids, isa=None, bits=0):
    process = run_probe(model, ids, isa, bits)
    assert process.returncode == 0, process.stderr.decode()
    return numpy.frombuffer(process.stdout, numpy.float32).reshape(len(ids), -1)


def check_against_transformers(folder, model, ids, isas=({},)):
    """Returns the worst KL of `model`, which has the weights in `folder`.

    Rounding may change which of two nearly tied experts a token gets. So with
    experts the usual position is held to the bound, and the mean to transformers' own bf16.
    """
    reference = in_float(folder)
    expected = their_logits(reference, ids)
    ours = max((our_logits(model, ids, isa) for isa in isas), key=partial(kl, expected))
    divergence, config = kl(expected, ours), reference.config
    experts = getattr(config, "num_local_experts", 0) or getattr(config, "num_experts", 0)
    if getattr(config, "num_experts_per_tok", 0) == experts:
        assert divergence <= SAME
    else:
        median = numpy.median(list(map(kl, expected, ours)))
        rounded = kl(expected, their_logits(reference.bfloat16(), ids))
        print(f"the median is {median:.5f}, and transformers in bf16 has {rounded:.5f}")
        assert median <= SAME
        assert divergence <= max(SAME, rounded)
    return divergence


def in_float(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)


def their_logits(model, ids):
    with torch.inference_mode():
        return (
            (in_float(model) if isinstance(model, Path) else model)(torch.tensor([ids]))
            .logits[0]
            .float()
            .numpy()
        )
