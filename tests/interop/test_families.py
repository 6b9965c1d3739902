"""Each new kind of layer in repair, sessions and hand-over, through the real services."""

import memshift
import pytest
import transformers
from interop.test_transformers import generate, likeliest, own_logits
from memshift.transformers import prefill
from support.clients import post_chat
from support.logits import in_float
from support.predictions import about_ana, assert_same, check_pruned_turns, predict
from support.processes import MODEL, error_line, run
from support.tiny_models import tiny_chat_model


@pytest.mark.parametrize(
    ("family", "changes"),
    [
        ("smollm3", {}),
        ("glm4", {}),
        ("phi3", {}),
        ("olmo3", {}),
        ("gpt_oss", {"num_experts_per_tok": 6}),
    ],
)
def test_transformers_and_a_remote_worker_go_on_from_its_kv(tier, tmp_path, notes, family, changes):
    folder = tiny_chat_model(
        tmp_path / "model", family, None, max_position_embeddings=2048, **changes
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


def test_what_cannot_run_is_refused_without_its_weights(tmp_path):
    folder = tiny_chat_model(tmp_path / "model", "olmo2", None)
    (folder / "model.safetensors").unlink()
    command = ["serve", "--model", folder, "--data", tmp_path / "data", "--device", "cpu"]
    assert "cannot be split" in error_line(run(*command, "--tensor-parallel", 2))
