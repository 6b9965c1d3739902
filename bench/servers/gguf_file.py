"""Writes a model with SmolLM2's tokenizer as GGUF. conda-forge's llama.cpp lacks the converter."""

import json
import shutil
import subprocess
from pathlib import Path

import gguf
import transformers
from safetensors.torch import load_file


def write_gguf(folder: Path, output: Path, bf16: bool = False) -> Path:
    """Matrices are f16 unless `bf16`."""
    config = transformers.AutoConfig.from_pretrained(folder)
    writer = gguf.GGUFWriter(output, config.model_type)
    head_dim = getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(head_dim)
    writer.add_value_length(head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    _add_tokenizer(writer, folder)

    architecture = next(k for k, v in gguf.MODEL_ARCH_NAMES.items() if v == config.model_type)
    names = gguf.get_tensor_name_map(architecture, config.num_hidden_layers)
    for name, weight in load_file(folder / "model.safetensors").items():
        if config.model_type == "llama" and ("q_proj" in name or "k_proj" in name):
            # llama.cpp turns neighbouring dimensions of this architecture, not halves.
            weight = weight.unflatten(0, (-1, 2, head_dim // 2)).transpose(1, 2).flatten(0, 2)
        types = gguf.GGMLQuantizationType
        kind = types.F32 if weight.dim() == 1 else types.BF16 if bf16 else types.F16
        values = gguf.quantize(weight.float().numpy(), kind)
        writer.add_tensor(names.get_name(name, (".weight", ".bias")), values, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return output


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"]
    control = {token["content"] for token in tokenizer["added_tokens"]}
    tokens = sorted(ids, key=ids.get)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if t in control else kinds.NORMAL for t in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def llama_tool(name: str, *arguments: object) -> None:
    """Runs one of the programs that come with llama-server."""
    folder = Path(shutil.which("llama-server") or "").resolve().parent
    subprocess.run([folder / name, *map(str, arguments)], check=True, capture_output=True)


def quantize(plain: Path, file: Path, mix: str) -> None:
    llama_tool("llama-quantize", plain, file, mix)
