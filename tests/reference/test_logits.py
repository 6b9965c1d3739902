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
from tokenizers import Tokenizer

SAME = 0.002
WRONG = 0.05
ORIGINAL = {"original_max_position_embeddings": 64}
ROPES = {
    "default": {},
    "linear": {"factor": 4.0},
    "llama3": {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
    "yarn": {"factor": 16.0, **ORIGINAL},
}
FAMILIES = {
    "llama": {"attention_bias": True, "mlp_bias": True},
    "mistral": {"head_dim": 48, "sliding_window": None},
    "qwen2": {"tie_word_embeddings": True},
    "qwen3": {"head_dim": 64},
}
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


def rope_parameters(kind):
    return {"rope_type": kind, "rope_theta": 10000.0, **ROPES[kind]}


def tiny_model(family, rope, layers=3):
    """Scaled so that attention is sharp and matters, as it does not at the default start."""
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=512,
        hidden_size=128,
        intermediate_size=200,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=1024,
        rope_parameters=rope_parameters(rope),
        **FAMILIES[family],
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in model.named_parameters():
        if weight.dim() == 2:
            torch.nn.init.normal_(weight, std=1.3 / weight.shape[1] ** 0.5)
        else:
            torch.nn.init.normal_(weight, mean=1.0 if "norm" in name else 0.0, std=0.2)
    return model.to(torch.bfloat16)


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
