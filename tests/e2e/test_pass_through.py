"""Which prompts an outside engine gets without KV, when its costs are far apart."""

import pytest
from support.clients import eventually, http, metric, note
from support.scripted_engine import scripted_worker

NOTES = [f"The code of locker {n} is {7919 * (n + 3)}, as Ana wrote down.\n" for n in range(24)]
BUILT = 'corrector_chunk_builds_total{result="ok"}'


@pytest.fixture(scope="module")
def worker(tmp_path_factory):
    """Its engine prefills about 150 tokens in the time of a hand-over."""
    with scripted_worker(tmp_path_factory.mktemp("passing"), seconds=(0.002, 0.3)) as worker:
        yield worker


def ask(worker, user, *texts, **options):
    """Gives how the KV came."""
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    body = {"messages": messages, "user": user, "memshift": options}
    report = http(worker, "POST", "/v1/chat/completions", json=body).json()["memshift"]
    is_passed = report["transfer"] == "none"
    assert is_passed == ("kv_transfer_params" not in worker.engine.body)
    assert is_passed == (report.get("fallback", {}).get("reason") == "engine_is_faster")
    return report["transfer"]


def test_a_short_prompt_passes_through_and_a_long_one_is_handed_over(worker, user):
    assert ask(worker, user, "Hi") == "none"
    assert ask(worker, user, "".join(NOTES)) == "kv_connector"


@pytest.mark.parametrize("options", [{"method": "cover"}, {"recompute": 0.2}, {"session": "a"}])
def test_a_request_that_says_how_to_reuse_never_passes_through(worker, user, options):
    assert ask(worker, user, "Hi", **options) == "kv_connector"


def test_a_next_turn_is_left_to_the_engines_cache_unless_that_has_repaired_kv(worker, user):
    assert ask(worker, user, "".join(NOTES)) == "kv_connector"
    exact_salt = worker.engine.body["cache_salt"]
    assert ask(worker, user, "".join(NOTES), "Hello.", "And?") == "none"
    assert worker.engine.body["cache_salt"] == exact_salt

    worker.engine.api.warm(user, *NOTES)
    marked = [*map(note, NOTES[::-1]), {"type": "text", "text": "What is the code of locker 3?"}]
    assert ask(worker, user, marked) == ask(worker, user, marked, "Hello.", "And?") != "none"


def test_a_missed_note_is_encoded_only_once_the_answer_has_ended(worker, user):
    before, seen = metric(worker.corrector, BUILT), []

    def script(prompt):
        seen.append([metric(worker.corrector, name) for name in ["corrector_encode_queue", BUILT]])
        return "Hello."

    worker.engine.script = script
    try:
        assert ask(worker, user, [note(NOTES[0]), {"type": "text", "text": "?"}]) == "none"
    finally:
        worker.engine.script = "Hello."
    assert seen == [[0, before]]
    eventually(lambda: metric(worker.corrector, BUILT) == before + 1)
