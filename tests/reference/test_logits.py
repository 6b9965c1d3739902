"""The forward pass against transformers in float32."""

import json
import os
import subprocess
from pathlib import Path

import numpy
import pytest
import torch
import transformers
from huggingface_hub import hf_hub_download
from reference.text_probe import BUILD
from support.clients import kl
from support.processes import MODEL
from support.tiny_models import FAMILIES, ROPES, rope_parameters, tiny_model
from tokenizers import Tokenizer

SAME = 0.002
WRONG = 0.05
# The second is the path of a CPU without bf16.
ISAS = [{}, {"ONEDNN_MAX_CPU_ISA": "AVX2"}]


def our_logits(folder, ids, isa):
    process = subprocess.run(
        [BUILD / "tests/logits_probe", folder],
        input=" ".join(map(str, ids)).encode(),
        capture_output=True,
        env=os.environ | isa,
        timeout=600,
    )
    assert process.returncode == 0, process.stderr.decode()
    return numpy.frombuffer(process.stdout, numpy.float32).reshape(len(ids), -1)


def their_logits(folder, ids):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    with torch.inference_mode():
        return model(torch.tensor([ids])).logits[0].numpy()


def test_a_real_model_matches_over_800_tokens():
    name = os.environ.get("MEMSHIFT_TEST_MODEL", MODEL)
    files = [
        hf_hub_download(name, f) for f in ("tokenizer.json", "config.json", "model.safetensors")
    ]
    text = (Path(__file__).parents[2] / "LICENSE").read_text()
    ids = Tokenizer.from_file(files[0]).encode(" ".join(text.split())).ids[:800]
    folder = Path(files[0]).parent
    expected = their_logits(folder, ids)
    divergences = [kl(expected, our_logits(folder, ids, isa)) for isa in ISAS]
    print(f"{name}: KL {divergences}")
    assert len(ids) == 800
    assert max(divergences) <= SAME


@pytest.mark.parametrize("rope", ROPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_tiny_model_matches_and_a_wrong_one_does_not(tmp_path, family, rope):
    model = tiny_model(family, rope)
    model.save_pretrained(tmp_path, max_shard_size="300KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    ids = torch.randint(512, (800,)).tolist()
    expected = their_logits(tmp_path, ids)
    divergences = [kl(expected, our_logits(tmp_path, ids, isa)) for isa in ISAS]
    assert max(divergences) <= SAME

    wrong = []
    config = json.loads((tmp_path / "config.json").read_text())
    for other in ROPES.keys() - {rope}:
        changed = config | {"rope_parameters": rope_parameters(other)}
        (tmp_path / "config.json").write_text(json.dumps(changed))
        wrong.append(kl(expected, our_logits(tmp_path, ids, {})))
    keys = model.model.layers[1].self_attn.k_proj.weight
    keys.data = keys.data.roll(len(keys) // 2, dims=0)
    model.save_pretrained(tmp_path, max_shard_size="300KB")
    wrong.append(kl(expected, our_logits(tmp_path, ids, {})))
    print(f"{family}, {rope}: KL {max(divergences):.5f}, and at least {min(wrong):.3f} when wrong")
    assert min(wrong) > WRONG
