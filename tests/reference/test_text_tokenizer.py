"""Token ids and decoded text against the `tokenizers` library."""

import random
from pathlib import Path

import pytest
from reference.text_families import FAMILIES, MARKUP, SPECIAL, write_model
from reference.text_probe import ask
from reference.text_samples import ATTACK, locomo_texts, seeded_texts
from tokenizers import Tokenizer

pytestmark = pytest.mark.parametrize("family", FAMILIES)


def assert_same_ids(folder: Path, reference: Tokenizer, texts: list[str]) -> None:
    results = ask(folder, ({"prompt": text} for text in texts))
    wrong = [
        text[:200]
        for text, ids in zip(texts, results, strict=True)
        if ids != reference.encode(text, add_special_tokens=False).ids
    ]
    assert not wrong, f"{len(wrong)} of {len(texts)} differ, such as {min(wrong, key=len)!a}"


def test_ids_match_on_locomo(tmp_path: Path, family: str) -> None:
    texts = locomo_texts()
    assert_same_ids(tmp_path, write_model(tmp_path, family), texts)


def test_ids_match_on_seeded_unicode(tmp_path: Path, family: str) -> None:
    texts = seeded_texts(seed=1, count=5000, extra=SPECIAL + MARKUP)
    assert_same_ids(tmp_path, write_model(tmp_path, family), texts)


def test_ids_match_on_long_runs(tmp_path: Path, family: str) -> None:
    units = ["a", "A", " ", "\n", " \n", "7", "!", "東", "\u0301\u0323", "<|im_"]
    texts = [unit * 5001 + end for unit in units for end in ("", "x")]
    assert_same_ids(tmp_path, write_model(tmp_path, family), texts)


def test_a_megabyte_of_one_thing_round_trips(tmp_path: Path, family: str) -> None:
    """Quadratic work on any of these would outlast the probe's time limit."""
    reference = write_model(tmp_path, family)
    texts = [
        f"x{unit * (2**20 // len(unit.encode()))}x" for unit in ["a", "A", " ", "\n", "\u0316"]
    ]
    results = ask(tmp_path, ({"text": text} for text in texts))
    intact = [reference.decode(ids) == text for text, ids in zip(texts, results, strict=True)]
    assert all(intact), intact


def test_untrusted_text_gives_no_control_token(tmp_path: Path, family: str) -> None:
    reference = write_model(tmp_path, family)
    added = reference.get_added_tokens_decoder()
    spellings = [token.content for token in added.values()]
    texts = [ATTACK, *spellings, *seeded_texts(seed=2, count=500, extra=spellings * 5)]
    results = ask(tmp_path, ({"text": text} for text in texts))
    assert not added.keys() & {token for ids in results for token in ids}
    assert reference.decode(results[0]) == ATTACK


def test_streamed_text_matches(tmp_path: Path, family: str) -> None:
    """The probe writes each piece as a JSON string, which fails for a split character."""
    reference = write_model(tmp_path, family)
    texts = seeded_texts(seed=3, count=1000, extra=SPECIAL + MARKUP)
    streams = [reference.encode(text).ids for text in texts]
    results = ask(tmp_path, ({"decode": ids} for ids in streams))
    for ids, pieces in zip(streams, results, strict=True):
        assert "".join(pieces) == reference.decode(ids)


def test_any_ids_decode_to_whole_characters(tmp_path: Path, family: str) -> None:
    reference = write_model(tmp_path, family)
    generator = random.Random(4)
    streams = [generator.choices(range(600), k=20) for _ in range(500)]
    results = ask(tmp_path, ({"decode": ids} for ids in streams))
    for ids, pieces in zip(streams, results, strict=True):
        text, expected = "".join(pieces), reference.decode(ids)
        if reference.model.byte_fallback and "\ufffd" in expected:
            # One bad byte makes the reference give up on the good bytes around it too.
            assert "\ufffd" in text
        else:
            assert text == expected
