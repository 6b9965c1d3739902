"""Quantized safetensors against each format's own reader."""

import json
import os
import shutil
from functools import partial

import pytest
import torch
from reference import format_tools as tools
from safetensors.torch import load_file, save_file
from servers.engines import model_folder
from support.clients import kl
from support.logits import SAME, in_float, our_logits, prose_ids, their_logits
from support.processes import MODEL
from support.tiny_models import tiny_model
from transformers.integrations.mxfp4 import convert_moe_packed_tensors


def gptq(bits, group, symmetric=False, reorders=False):
    config = {"quant_method": "gptq", "bits": bits, "group_size": group, "desc_act": reorders}
    return config, partial(
        tools.gptq, bits=bits, group=group, symmetric=symmetric, reorders=reorders
    )


def compressed(layout, **weights):
    config = {"quant_method": "compressed-tensors", "format": f"{layout}-quantized"}
    config["config_groups"] = {"group_0": {"weights": weights}}
    return config, partial(tools.compressed, packs=layout == "pack", **weights)


FORMATS = {
    "awq": (
        {"quant_method": "awq", "bits": 4, "group_size": 64, "version": "gemm"},
        partial(tools.awq, group=64),
    ),
    "gptq4": gptq(4, 64, symmetric=True),
    "gptq4_reordered": gptq(4, 32, reorders=True),
    "gptq3": gptq(3, 32),
    "gptq8": gptq(8, 64),
    "fp8_blocks": ({"quant_method": "fp8", "weight_block_size": [32, 64]}, tools.fp8_blocks),
    "fp8_rows": compressed("float", num_bits=8, type="float", strategy="channel"),
    "fp8_tensor": compressed("float", num_bits=8, type="float", strategy="tensor"),
    "int8_rows": compressed("int", num_bits=8, strategy="channel"),
    "packed4": compressed("pack", num_bits=4, strategy="group", group_size=64),
    "packed4_zeros": compressed(
        "pack", num_bits=4, strategy="group", group_size=32, symmetric=False
    ),
}


def write(folder, config, tensors):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config))
    save_file(
        {k: v.contiguous() for k, v in tensors.items()},
        folder / "model.safetensors",
        {"format": "pt"},
    )
    return folder


def check_format(source, scratch, name, ids):
    """The unquantized model is the control."""
    settings, quantize = FORMATS[name]
    config = json.loads((source / "config.json").read_text())
    stored, decoded = {}, {}
    for key, weight in load_file(source / "model.safetensors").items():
        if key.endswith("_proj.weight"):
            parts, decoded[key] = quantize(weight.float())
            stored |= {key.removesuffix("weight") + part: value for part, value in parts.items()}
        else:
            stored[key], decoded[key] = weight, weight.float()
    expected = their_logits(write(scratch / "decoded", config, decoded), ids)
    shutil.rmtree(scratch / "decoded")
    ours = our_logits(
        write(scratch / "stored", config | {"quantization_config": settings}, stored), ids
    )
    divergence, control = kl(expected, ours), kl(expected, our_logits(source, ids))
    print(f"{name}: KL {divergence:.5f}, and {control:.4f} from the unquantized model")
    assert divergence <= SAME
    assert control > (1.2 * divergence if name in ("gptq8", "int8_rows") else 2 * SAME)


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_matches_its_own_reader(tmp_path, name):
    if model := os.environ.get("MEMSHIFT_TEST_MODEL"):
        return check_format(
            model_folder(model), tmp_path, name, prose_ids(model_folder(model), 400)
        )
    plain = tiny_model("llama", "default", intermediate_size=192)
    # Blocks of one sign have a zero of 0, which GPTQ stores as -1.
    plain.model.layers[0].mlp.down_proj.weight.data[0].abs_()
    plain.save_pretrained(tmp_path / "plain")
    check_format(tmp_path / "plain", tmp_path, name, torch.randint(512, (200,)).tolist())


@pytest.mark.parametrize(("family", "name"), [("qwen3_moe", "awq"), ("phi3", "packed4")])
def test_experts_and_joined_projections_may_be_quantized(tmp_path, family, name):
    every_expert = {"num_experts_per_tok": 6} if "moe" in family else {}
    tiny_model(family, **every_expert).save_pretrained(tmp_path / "plain")
    check_format(tmp_path / "plain", tmp_path, name, torch.randint(512, (200,)).tolist())


def test_gpt_oss_in_mxfp4_matches_transformers_reader(tmp_path):
    tiny_model("gpt_oss", num_experts_per_tok=6).save_pretrained(tmp_path / "plain")
    model = in_float(tmp_path / "plain")
    tensors = load_file(tmp_path / "plain/model.safetensors")
    for key in [key for key in tensors if key.endswith("_proj")]:
        experts, inputs, outputs = tensors.pop(key).shape
        blocks = torch.randint(256, (experts, outputs, inputs // 32, 16), dtype=torch.uint8)
        scales = torch.randint(120, 123, blocks.shape[:-1], dtype=torch.uint8)
        tensors |= {key + "_blocks": blocks, key + "_scales": scales}
        model.get_parameter(key).data = convert_moe_packed_tensors(blocks, scales).float()
    config = model.config.to_dict() | {"quantization_config": {"quant_method": "mxfp4"}}
    ids = torch.randint(512, (200,)).tolist()
    expected = their_logits(model, ids)
    divergence = kl(expected, our_logits(write(tmp_path / "stored", config, tensors), ids))
    print(f"mxfp4: KL {divergence:.5f}")
    assert divergence <= SAME < kl(expected, our_logits(tmp_path / "plain", ids)) / 10


def test_quantizing_at_load_costs_little_at_8_bits_and_more_at_4():
    folder = model_folder(os.environ.get("MEMSHIFT_TEST_MODEL", MODEL))
    ids = prose_ids(folder, 200)
    plain = our_logits(folder, ids)
    eight, four = (kl(plain, our_logits(folder, ids, bits=bits)) for bits in (8, 4))
    print(f"KL from bf16: int8 {eight:.4f}, int4 {four:.3f}")
    assert 0 < eight < 0.01 < four < 0.3
