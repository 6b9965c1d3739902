"""Each new kind of layer in repair, sessions and hand-over, through the real services."""

import memshift
import pytest
import transformers
from interop.test_transformers import generate, likeliest, own_logits
from memshift.transformers import prefill
from support.clients import Reflected, post_chat
from support.logits import in_float
from support.predictions import about_ana, assert_same, check_pruned_turns, predict
from support.processes import MODEL, error_line, run
from support.tiny_models import tiny_chat_model


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("smollm3", {"tie_word_embeddings": False}),
        ("glm4", {}),
        ("phi3", {"original_max_position_embeddings": 2048}),
        ("olmo3", {}),
        ("gpt_oss", {"num_experts_per_tok": 6}),
    ],
)
def test_transformers_and_a_remote_worker_go_on_from_its_kv(tier, tmp_path, notes, family, changes):
    folder = tiny_chat_model(
        tmp_path / "model", family, None, 2, max_position_embeddings=2048, **changes
    )
    server = tier.start("serve", model=folder)
    worker = tier.worker(server, model=folder)
    model, tokenizer = in_float(folder), transformers.AutoTokenizer.from_pretrained(MODEL)
    with memshift.Client(server.grpc) as client:

        def theirs(messages, **options):
            prompt = memshift.Prompt(messages, user="ana", **options)
            return likeliest(tokenizer, generate(model, prefill(client, model, prompt)))

        client.warm(notes, user="ana")
        messages = about_ana(notes)
        own = likeliest(tokenizer, own_logits(client, model, messages))
        naive, report = predict(server, messages, "ana", method="naive")
        assert report["repaired_tokens"] > 0
        assert_same("naive", naive, theirs(messages, method="naive"), own)
        assert_same("remote", naive, predict(worker, messages, "ana", method="naive")[0], own)
        assert_same("recomputed", own, predict(server, messages, "ana", recompute=1)[0])
        check_pruned_turns(server, "ana", theirs, pruning_shows=False)
    assert post_chat(worker, {"type": "image_url", "image_url": {"url": "a"}}).status_code == 400


def test_a_sliding_layer_sends_only_its_window_unless_a_guard_may_go_back(tier, tmp_path, notes):
    folder = tiny_chat_model(tmp_path / "model", "olmo3", None)
    server = tier.start("serve", model=folder)
    worker = tier.worker(server, model=folder)
    Reflected(server).warm("ana", *notes)
    row_bytes = 2 * 2 * 32 * 2
    exact, report = predict(worker, about_ana(notes), "ben", mode="exact")
    assert report["live_tokens"] > 100
    assert report["kv_bytes"] == row_bytes * (report["live_tokens"] + 2 * 40)
    assert_same("window", predict(server, about_ana(notes), mode="full")[0], exact)
    report = predict(worker, about_ana(notes), "ana")[1]
    assert report["kv_bytes"] == row_bytes * 3 * report["live_tokens"]


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_hybrid_is_served_exactly_from_saved_states(tier, tmp_path, notes, ranks):
    folder = tiny_chat_model(
        tmp_path / "model", "qwen3_5_text", None, 2, max_position_embeddings=2048
    )
    server = tier.start("serve", "--tensor-parallel", str(ranks), model=folder)
    worker = tier.worker(server, model=folder)
    model, tokenizer = in_float(folder), transformers.AutoTokenizer.from_pretrained(MODEL)
    first = about_ana(notes)
    second = [
        *first,
        {"role": "assistant", "content": "Much."},
        {"role": "user", "content": "Go on."},
    ]
    with memshift.Client(server.grpc) as client:
        assert client.warm(notes, user="ana") == 0
        asked = 0
        for messages, options in (first, {}), (second, {"session": "s", "kv_budget": 20}):
            own = likeliest(tokenizer, own_logits(client, model, messages))
            ours, report = predict(server, messages, "ana", **options)
            assert_same("built in", own, ours)
            assert report["fallback"]["reason"] == "recurrent_layers"
            assert asked - 8 <= report["exact_tokens"] <= asked
            asked = report["live_tokens"]
            remote, report = predict(worker, messages, "ana", **options)
            assert_same("remote", own, remote)
            assert report["exact_tokens"] > asked - 40
            inputs = prefill(client, model, memshift.Prompt(messages, user="ana", **options))
            assert "past_key_values" in inputs
            assert_same("transformers", own, likeliest(tokenizer, generate(model, inputs)))
        assert predict(server, second, "ben")[1]["exact_tokens"] == 0
        with pytest.raises(memshift.MemshiftError, match="recurrent layers"):
            client.stage(memshift.Prompt(first))


def test_what_cannot_run_is_refused_without_its_weights(tmp_path):
    folder = tiny_chat_model(tmp_path / "model", "olmo2", None)
    (folder / "model.safetensors").unlink()
    command = ["serve", "--model", folder, "--data", tmp_path / "data", "--device", "cpu"]
    assert "cannot be split" in error_line(run(*command, "--tensor-parallel", "2"))
