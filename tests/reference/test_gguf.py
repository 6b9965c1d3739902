"""GGUF files of llama.cpp's own converter, against the models that they were made from."""

import json
import random

import gguf
import pytest
import torch
from reference.text_families import MARKUP, SPECIAL, write_model
from reference.text_probe import ask
from reference.text_samples import seeded_texts
from support.convert_to_gguf import convert
from support.logits import check_against_transformers, run_probe
from support.tiny_models import OTHER_FAMILIES, tiny_model
from tokenizers import Tokenizer
from transformers.tokenization_utils_base import generate_merges

MODELS = [("llama", "llama3"), ("qwen2", "yarn"), ("qwen3", "linear")]
# The converter drops Mistral's window, and has no plain GLM.
MODELS += [(family, None) for family in OTHER_FAMILIES if family not in ("mistral", "glm")]
# What a file cannot say must be as llama.cpp takes it.
AS_PUBLISHED = {
    "qwen3_moe": {"norm_topk_prob": True},
    "gemma3_text": {"layers": 6, "layer_types": None},
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    made = {family: tmp_path_factory.mktemp(family) for family, _ in MODELS}
    for family, rope in MODELS:
        tiny_model(family, rope, **AS_PUBLISHED.get(family, {})).save_pretrained(made[family])
    convert(*made.values())
    return made


@pytest.mark.parametrize("family", dict(MODELS))
def test_a_converted_model_gives_its_sources_logits(folders, family):
    ids = torch.randint(512, (200,), generator=torch.manual_seed(0)).tolist()
    divergence = check_against_transformers(folders[family], folders[family] / "model.gguf", ids)
    print(f"{family}: KL {divergence:.5f}")


def test_a_damaged_file_is_refused_or_runs(folders, tmp_path):
    whole = (folders["mixtral"] / "model.gguf").read_bytes()
    header = gguf.GGUFReader(folders["mixtral"] / "model.gguf").data_offset
    draw, file = random.Random(0), tmp_path / "damaged.gguf"
    for size in 0, 3, header // 2, header, len(whole) - 100:
        file.write_bytes(whole[:size])
        process = run_probe(file, [1])
        assert process.returncode == 1
        assert b"damaged.gguf" in process.stderr
    for _ in range(100):
        at = draw.randrange(header)
        file.write_bytes(whole[:at] + bytes([draw.choice([0, 1, 9, 255])]) + whole[at + 1 :])
        assert run_probe(file, [1]).returncode in (0, 1), at


@pytest.mark.parametrize(
    ("family", "rule"),
    [
        ("smollm2", "smollm"),
        ("llama3", "llama-bpe"),
        ("qwen", "qwen2"),
        ("olmo", "dbrx"),
        ("mistral_tekken", "tekken"),
        ("llama2_legacy", None),
        ("gemma", None),
    ],
)
def test_a_files_vocabulary_gives_the_tokenizers_ids(tmp_path, family, rule):
    reference = write_model(tmp_path, family)
    tokens = list(map(reference.id_to_token, range(reference.get_vocab_size())))
    added = reference.get_added_tokens_decoder()
    merges = json.loads(reference.to_str())["model"]["merges"]
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "llama")
    writer.add_tokenizer_model("gpt2" if rule else "llama")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [(3 if added[i].special else 4) if i in added else 1 for i in range(len(tokens))]
    )
    writer.add_add_bos_token(False)
    if rule:
        writer.add_tokenizer_pre(rule)
        writer.add_token_merges([" ".join(pair) for pair in merges])
    else:
        # SentencePiece has no list of merges, so the reference gets transformers' own.
        scores = {token: -float(i) for i, token in enumerate(tokens) if i not in added}
        writer.add_token_scores([scores.get(token, 0.0) for token in tokens])
        file = json.loads(reference.to_str())
        file["model"]["merges"] = generate_merges(
            {t: i for i, t in enumerate(tokens) if i not in added}, scores
        )
        reference = Tokenizer.from_str(json.dumps(file))
        writer.add_add_space_prefix(family != "gemma")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    texts = seeded_texts(seed=1, count=1000, extra=SPECIAL + MARKUP)
    if not rule:  # ggml ends a token at its NUL, for llama.cpp too.
        texts = [text.replace("\0", "") for text in texts]
    results = ask(tmp_path / "m.gguf", ({"prompt": text} for text in texts))
    assert results == [reference.encode(text, add_special_tokens=False).ids for text in texts]
