"""Seeded notes, and prompts of them."""

import random
from collections.abc import Iterable, Iterator

import memshift
import tokenizers
from servers.engines import model_folder

PHRASES = [
    ["Ana", "A neighbour", "The team", "Her sister", "The teacher", "His uncle"],
    ["bought", "repaired", "painted", "borrowed", "lost", "ordered"],
    ["a red bicycle", "an old table", "a small boat", "a heavy piano", "a broken clock"],
    ["in town", "at work", "near the lake", "at the market", "by the station"],
    ["on Monday.", "last week.", "in March.", "before dinner.", "years ago."],
]
NOTE_TOKENS = 90
QUESTION = "Who bought the bicycle? Tell the whole story at length."
USER = "bench"


class Workload:
    def __init__(self, model: str) -> None:
        file = model_folder(model) / "tokenizer.json"
        self._tokenizer = tokenizers.Tokenizer.from_file(str(file))

    def text(self, tokens: int) -> str:
        """New at each call."""
        words = " ".join(random.choice(words) for _ in range(tokens) for words in PHRASES)
        ids = self._tokenizer.encode(words, add_special_tokens=False).ids
        return f"{self._tokenizer.decode(ids[: tokens - 1])}\n"

    def words(self) -> Iterator[str]:
        """Each is one token, and none comes twice."""
        return (w for w in sorted(self._tokenizer.get_vocab()) if w.isascii() and w.isalpha())

    def notes(self, count: int) -> list[str]:
        return [self.text(NOTE_TOKENS) for _ in range(count)]


def prompt(notes: Iterable[str] = (), text: str = "", side: int = 0) -> memshift.Prompt:
    """Prompts of different sides, up to 9, are equally long and share no cached note."""
    parts = [*map(memshift.memory_part, notes), memshift.text_part(text + QUESTION)]
    system = {"role": "system", "content": f"Answer from the notes of folder {side}."}
    # The notes are filler, on which a guard's time would say nothing.
    return memshift.Prompt([system, {"role": "user", "content": parts}], user=USER, method="cover")
