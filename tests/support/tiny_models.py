"""Models of each family, with random weights."""

import copy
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
ADD_ONE = ("gemma3", "qwen3_5")  # to their norms' weights
WINDOW = {"sliding_window": 40}
EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 3}
SCALES = {"attention_multiplier": 0.3, "embedding_multiplier": 6.0, "residual_multiplier": 0.4}
MIXED = ["sliding_attention", "full_attention", "sliding_attention"]
LONG_ROPE = {
    "rope_type": "longrope",
    "partial_rotary_factor": 0.75,
    "short_factor": [1.0] * 12,
    "long_factor": [1.0 + i for i in range(12)],
}
HYBRID = {
    "layer_types": ["linear_attention", "full_attention", "linear_attention", "full_attention"],
    "num_hidden_layers": 4,
    "head_dim": 64,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 8,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 32,
}
# Each family's settings, and a change of config.json that would make it another model.
OTHER_FAMILIES = {
    "mistral": (WINDOW, {"sliding_window": 20}),
    "smollm3": ({"no_rope_layers": [1, 0, 1]}, {"no_rope_layers": [1, 1, 1]}),
    "olmo2": ({}, {"hidden_act": "gelu_new"}),
    "olmo3": (WINDOW | {"layer_types": MIXED}, {"sliding_window": 20}),
    "granite": (SCALES | {"logits_scaling": 0.5}, {"attention_multiplier": 0.1}),
    "phi3": ({"rope_parameters": LONG_ROPE, **ORIGINAL}, {"sliding_window": 40}),
    "glm": ({"head_dim": 64}, {"model_type": "phi3"}),
    "glm4": ({"head_dim": 64}, {"model_type": "glm"}),
    "granitemoe": (SCALES | EXPERTS, {"num_experts_per_tok": 1}),
    "mixtral": (EXPERTS, {"num_experts_per_tok": 1}),
    "qwen3_moe": (EXPERTS | {"moe_intermediate_size": 64}, {"norm_topk_prob": True}),
    "gemma3_text": (
        WINDOW | {"layer_types": MIXED, "head_dim": 64, "query_pre_attn_scalar": 64},
        {"layer_types": ["full_attention"] * 3},
    ),
    "gpt_oss": (WINDOW | EXPERTS | {"head_dim": 64}, {"sliding_window": 20}),
    "qwen3_5_text": (HYBRID, {"rope_parameters": {"partial_rotary_factor": 0.5}}),
    "qwen3_5_moe_text": (
        HYBRID
        | {
            "num_experts": 6,
            "num_experts_per_tok": 6,
            "moe_intermediate_size": 64,
            "shared_expert_intermediate_size": 96,
        },
        {"num_experts_per_tok": 1},
    ),
}


def rope_parameters(kind):
    return {"rope_type": kind, "rope_theta": 10000.0, **ROPES[kind]}


def tiny_model(family, rope=None, layers=3, vocabulary=512, kv_heads=2, **changes):
    """Scaled so that attention is sharp and matters, as it does not at the default start.

    With `rope` it is one of FAMILIES, and otherwise one of OTHER_FAMILIES.
    """
    torch.manual_seed(1)
    fields = {
        "vocab_size": vocabulary,
        "hidden_size": 128,
        "intermediate_size": 200,
        "num_hidden_layers": layers,
        "num_attention_heads": 4,
        "num_key_value_heads": kv_heads,
        "max_position_embeddings": 1024,
    }
    if rope:
        fields |= {"rope_parameters": rope_parameters(rope)} | FAMILIES[family]
    else:
        fields |= {
            "intermediate_size": 192,
            "pad_token_id": None,
            "bos_token_id": 1,
            "eos_token_id": 2,
        }
        fields |= OTHER_FAMILIES[family][0]
    config = transformers.AutoConfig.for_model(family, **copy.deepcopy(fields | changes))
    model = transformers.AutoModelForCausalLM.from_config(config)
    adds_one = family.startswith(ADD_ONE)
    for name, weight in model.named_parameters():
        if name.endswith("A_log"):  # Some heads remember for hundreds of tokens.
            torch.nn.init.uniform_(weight, -5, 0)
        elif weight.dim() > 1 and "bias" not in name:
            inputs = weight.shape[1 if family == "gpt_oss" else -1]
            torch.nn.init.normal_(weight, std=1.3 / inputs**0.5)
        else:
            is_one = "norm" in name and ("linear_attn" in name or not adds_one)
            torch.nn.init.normal_(weight, mean=float(is_one), std=2 if "sinks" in name else 0.2)
    return model.to(torch.bfloat16)


def tiny_chat_model(folder, family, rope="default", sureness=3, **shape):
    """Saved with SmolLM2's tokenizer, and sure enough for its likeliest tokens to tell."""
    model = tiny_model(family, rope, vocabulary=49152, **shape)
    adds_one = family.startswith(ADD_ONE)
    model.model.norm.weight.data = (
        sureness * (model.model.norm.weight.data + adds_one) - 1.0 * adds_one
    )
    # llama-server fails an answer that is not UTF-8.
    ids = json.loads((model_folder(MODEL) / "tokenizer.json").read_text())["model"]["vocab"]
    model.lm_head.weight.data[[i for t, i in ids.items() if not t.lstrip("Ġ").isascii()]] *= 0.25
    model.save_pretrained(folder)
    for name in ["tokenizer.json", "tokenizer_config.json", "generation_config.json"]:
        shutil.copy(model_folder(MODEL) / name, folder)
    return folder


def with_values_turned(folder, other):
    """A checkpoint with the same predictions, whose values are the negatives of this one's."""
    tensors = load_file(folder / "model.safetensors")
    turned = {k: -v if "v_proj" in k or "o_proj.weight" in k else v for k, v in tensors.items()}
    save_file(turned, shutil.copytree(folder, other) / "model.safetensors", {"format": "pt"})
    return other
