"""Model folders that have a published model's shape and no weights."""

import json
from dataclasses import dataclass
from pathlib import Path

TEMPLATE = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n"
    "{% endfor %}<|im_start|>assistant\n"
)


@dataclass(frozen=True)
class Shape:
    name: str
    family: str
    layers: int
    width: int
    feed_forward: int
    heads: int
    kv_heads: int
    head_dim: int
    vocabulary: int
    tied: bool
    tokens: tuple[int, ...] = (2048, 4096, 16384, 32768)
    batch: int = 16
    against_cpu: bool = True

    @property
    def usual_tokens(self) -> int:
        """The length at which services, batches and transformers are timed."""
        return self.tokens[1]


FULL_SIZE = [
    Shape("Qwen3-8B", "qwen3", 36, 4096, 12288, 32, 8, 128, 151936, tied=False, against_cpu=False),
    Shape("Qwen2.5-3B", "qwen2", 36, 2048, 11008, 16, 2, 128, 151936, tied=True),
]
SMALL = Shape("small", "qwen3", 3, 128, 256, 4, 2, 64, 512, False, (300, 700, 1000), batch=2)


def write_model(shape: Shape, folder: Path) -> Path:
    """Its tokenizer gives one token for each byte, and can print any token."""
    config = {
        "model_type": shape.family,
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.width,
        "intermediate_size": shape.feed_forward,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_dim,
        "vocab_size": shape.vocabulary,
        "tie_word_embeddings": shape.tied,
        "max_position_embeddings": 32768,
        "rope_theta": 1e6,
    }
    tokenizer = {
        "model": {
            "type": "BPE",
            "byte_fallback": True,
            "vocab": {f"<0x{byte:02X}>": byte for byte in range(256)}
            | {f" t{token}": token for token in range(258, shape.vocabulary)},
            "merges": [],
        },
        "added_tokens": [
            {"id": 256 + index, "content": text, "special": True}
            | dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
            for index, text in enumerate(["<|im_start|>", "<|im_end|>"])
        ],
        "decoder": {"type": "ByteFallback"},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    settings = {"chat_template": TEMPLATE, "tokenizer_class": "TokenizersBackend"}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder
