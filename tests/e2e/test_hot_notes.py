"""Keeping notes' KV at hand: pins, and a new model's first work."""

import memshift
import pytest
from support.clients import chat, eventually, metric, note
from support.tiny_models import tiny_chat_model

HOT = 'corrector_chunk_lookups_total{result="hot"}'


def test_a_pinned_note_outlasts_the_others_until_it_is_unpinned(tier, tmp_path, notes):
    model = tiny_chat_model(tmp_path / "model", "llama")
    server = tier.start("serve", "--chunk-cache", "64KiB", model=model)
    client = memshift.Client(server.grpc, retries=0)

    def stays_hot():
        client.warm(f"{index} {notes[1]}" for index in range(20))
        before = metric(server, HOT)
        client.warm(notes[:1])
        return metric(server, HOT) > before

    client.warm(notes[:1], pin=True)
    assert stays_hot()
    client.warm(notes[:1], pin=False)
    assert not stays_hot()
    with pytest.raises(memshift.UnavailableError, match="half of --chunk-cache"):
        client.warm(notes, pin=True)


def test_a_new_model_builds_the_hot_notes_unasked_and_the_same_model_does_not(
    tier, store, tmp_path, notes
):
    old, new = (tiny_chat_model(tmp_path / family, family) for family in ("llama", "qwen2"))
    client = memshift.Client(store.grpc)

    def builds_of(model):
        corrector = tier.start("corrector", "--store", store.grpc, model=model)
        eventually(lambda: metric(corrector, "corrector_encode_queue") == 0)
        return corrector, metric(corrector, "corrector_chunk_builds_total")

    corrector, _ = builds_of(old)
    for index, text in enumerate(notes):
        client.put(text, user="ana", id=str(index))
    eventually(lambda: metric(store, "store_chunks") == len(notes))
    corrector.stop()
    corrector, builds = builds_of(new)
    parts = [note(id=str(index)) for index in range(len(notes))]
    reply = chat(tier.worker(corrector, model=new), *parts, user="ana", memshift={"recompute": 0.1})
    assert builds == reply["memshift"]["chunk_hits"] == len(notes)
    assert builds_of(new)[1] == 0
