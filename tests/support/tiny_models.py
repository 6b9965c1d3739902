"""Models of each family, with random weights."""

import json
import shutil

import torch
import transformers
from safetensors.torch import load_file, save_file
from servers.engines import model_folder
from support.processes import MODEL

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


def rope_parameters(kind):
    return {"rope_type": kind, "rope_theta": 10000.0, **ROPES[kind]}


def tiny_model(family, rope, layers=3, vocabulary=512, kv_heads=2):
    """Scaled so that attention is sharp and matters, as it does not at the default start."""
    torch.manual_seed(1)
    config = transformers.AutoConfig.for_model(
        family,
        vocab_size=vocabulary,
        hidden_size=128,
        intermediate_size=200,
        num_hidden_layers=layers,
        num_attention_heads=4,
        num_key_value_heads=kv_heads,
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


def tiny_chat_model(folder, family, rope="default", **shape):
    """Saved with SmolLM2's tokenizer, and sure enough for its likeliest tokens to tell."""
    model = tiny_model(family, rope, vocabulary=49152, **shape)
    model.model.norm.weight.data *= 3
    # llama-server fails an answer that is not UTF-8.
    ids = json.loads((model_folder(MODEL) / "tokenizer.json").read_text())["model"]["vocab"]
    model.lm_head.weight.data[[i for t, i in ids.items() if not t.lstrip("Ġ").isascii()]] *= 0.25
    model.save_pretrained(folder)
    for name in ["tokenizer.json", "tokenizer_config.json", "generation_config.json"]:
        shutil.copy(model_folder(MODEL) / name, folder)
    return folder


def with_values_turned(folder, copy):
    """A checkpoint with the same predictions, whose values are the negatives of this one's."""
    tensors = load_file(folder / "model.safetensors")
    turned = {k: -v if "v_proj" in k or "o_proj.weight" in k else v for k, v in tensors.items()}
    save_file(turned, shutil.copytree(folder, copy) / "model.safetensors", {"format": "pt"})
    return copy
