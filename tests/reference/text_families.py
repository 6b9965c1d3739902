"""Small tokenizers, trained on the spot with each model family's pipeline."""

import json
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path

from huggingface_hub import hf_hub_download
from reference.text_samples import seeded_texts
from tokenizers import AddedToken, Regex, Tokenizer, decoders, normalizers, processors
from tokenizers import pre_tokenizers as splitters
from tokenizers.models import BPE
from tokenizers.trainers import BpeTrainer

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>", "[INST]", "[/INST]"]
MARKUP = ["<think>", "</think>"]  # Added but not special, as in Qwen3.

LEAD = r"[^\r\n\p{L}\p{N}]?"
WORDS = rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|{LEAD}\p{{L}}+"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SIGNS = r" ?[^\s\p{L}\p{N}]+"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"


def corpus() -> list[str]:
    prose = (Path(__file__).parents[2] / "LICENSE").read_text().splitlines()
    return prose + seeded_texts(seed=0, count=500) + ["a" * 64, " " * 64] * 20


def add_bos(tokenizer: Tokenizer) -> None:
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))]
    )


def byte_level(*alternatives: str, qwen: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(BPE(ignore_merges=not qwen))
    tokenizer.pre_tokenizer = splitters.Sequence(
        [
            splitters.Split(Regex("|".join(alternatives)), "isolated"),
            splitters.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = splitters.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        corpus(), BpeTrainer(vocab_size=2000, initial_alphabet=alphabet, show_progress=False)
    )
    tokenizer.add_special_tokens(SPECIAL)
    if qwen:
        tokenizer.normalizer = normalizers.NFC()
        tokenizer.add_tokens([AddedToken(token, normalized=False) for token in MARKUP])
        return tokenizer

    # Without its last merges, some words are one token only because of ignore_merges.
    file = json.loads(tokenizer.to_str())
    del file["model"]["merges"][-300:]
    tokenizer = Tokenizer.from_str(json.dumps(file))
    add_bos(tokenizer)
    return tokenizer


def byte_fallback(legacy: bool, tokens_span_words: bool = False) -> Tokenizer:
    trained = Tokenizer(BPE())
    trained.pre_tokenizer = splitters.Metaspace(split=not tokens_span_words)
    trained.train_from_iterator(
        corpus(), BpeTrainer(vocab_size=2000, limit_alphabet=150, show_progress=False)
    )
    model = json.loads(trained.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]] + [("▁", "▁"), ("▁▁", "▁▁")]
    tokens = [*SPECIAL, *(f"<0x{byte:02X}>" for byte in range(256)), *model["vocab"], "▁▁", "▁▁▁▁"]
    vocabulary = {token: index for index, token in enumerate(dict.fromkeys(tokens))}

    tokenizer = Tokenizer(BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    if legacy:
        tokenizer.normalizer = normalizers.Sequence(
            [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        )
    else:
        tokenizer.pre_tokenizer = splitters.Metaspace(prepend_scheme="first", split=False)
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", left=1),
        ]
    )
    tokenizer.add_special_tokens(SPECIAL)
    add_bos(tokenizer)
    return tokenizer


def with_greedy_tokens(legacy: bool) -> Tokenizer:
    """Fine-tunes add tokens that swallow spaces, or that match after the normalizer."""
    tokenizer = byte_fallback(legacy)
    tokenizer.add_tokens(
        [
            AddedToken(MARKUP[0], lstrip=True, normalized=False),
            AddedToken(MARKUP[1], rstrip=True, normalized=True),
        ]
    )
    return tokenizer


def olmo() -> Tokenizer:
    tokenizer = byte_level(WORDS, r"\p{N}{1,3}", SIGNS + r"[\r\n]*", SPACES, qwen=True)
    file = json.loads(tokenizer.to_str()) | {"normalizer": None}
    file["pre_tokenizer"]["pretokenizers"][0] |= {"behavior": "Removed", "invert": True}
    return Tokenizer.from_str(json.dumps(file))


def gemma() -> Tokenizer:
    tokenizer = byte_fallback(legacy=True)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = splitters.Split(" ", "merged_with_previous")
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence(steps)
    return tokenizer


FAMILIES: dict[str, Callable[[], Tokenizer]] = {
    "smollm2": lambda: Tokenizer.from_file(hf_hub_download(SMOLLM2, "tokenizer.json")),
    "llama3": partial(byte_level, WORDS, r"\p{N}{1,3}", SIGNS + r"[\r\n]*", SPACES),
    "qwen": partial(byte_level, WORDS, r"\p{N}", SIGNS + r"[\r\n]*", SPACES, qwen=True),
    "mistral_tekken": partial(
        byte_level,
        f"{LEAD}{UPPER}*{LOWER}+",
        f"{LEAD}{UPPER}+{LOWER}*",
        r"\p{N}",
        SIGNS + r"[\r\n/]*",
        SPACES,
    ),
    "olmo": olmo,
    "gemma": gemma,
    "llama2_legacy": partial(byte_fallback, legacy=True),
    "mistral_metaspace": partial(byte_fallback, legacy=False),
    "greedy_legacy": partial(with_greedy_tokens, legacy=True),
    "greedy_metaspace": partial(with_greedy_tokens, legacy=False),
    "tokens_span_words": partial(byte_fallback, legacy=False, tokens_span_words=True),
}


@cache
def tokenizer_json(family: str) -> str:
    return str(FAMILIES[family]().to_str())


def write_model(folder: Path, family: str, template: str | None = None) -> Tokenizer:
    """Fills a model folder, and returns its tokenizer."""
    (folder / "tokenizer.json").write_text(tokenizer_json(family), encoding="utf-8")
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return Tokenizer.from_str(tokenizer_json(family))
