"""What a model's own files say is honoured, as transformers and vLLM honour it."""

import json

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from support.clients import Reflected, answer, chat, kl
from support.tiny_models import tiny_chat_model


@pytest.mark.parametrize("dropped", [None, "model.embed_tokens.weight"])
def test_a_tied_checkpoint_with_a_head_of_its_own_predicts_as_in_transformers(
    tier, tmp_path, dropped
):
    folder = tiny_chat_model(tmp_path / "model", "llama")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"tie_word_embeddings": True}))
    tensors = load_file(file := folder / "model.safetensors")
    save_file({k: v.clone() for k, v in tensors.items() if k != dropped}, file, {"format": "pt"})
    tokens = [5, 900, 41, 7]
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    theirs = model(torch.tensor([tokens])).logits[0, -1].detach()
    api = Reflected(tier.start("serve", model=folder))
    ours = api.prefill({"segments": {"parts": [{"tokens": {"ids": tokens}}]}})[2].logits
    assert kl(theirs, list(ours)) < 0.005


def test_the_generation_config_gives_what_a_request_leaves_out(tier, tiny):
    config = {"do_sample": False, "temperature": 1.5, "top_k": 1, "max_new_tokens": 9}
    (tiny / "generation_config.json").write_text(json.dumps(config))
    server = tier.start("serve", "--random-weights", model=tiny)
    usual = chat(server, "Hello", temperature=None, max_tokens=None)
    assert usual["usage"]["completion_tokens"] == 9
    assert answer(usual) == answer(chat(server, "Hello", max_tokens=9))
    assert answer(usual) != answer(
        chat(server, "Hello", max_tokens=9, temperature=None, top_k=-1, seed=1)
    )


@pytest.mark.parametrize("comment", ["", "{# knows tools #}"])
def test_a_messages_name_reaches_the_template_as_text(tier, tiny, comment):
    (tiny / "chat_template.jinja").write_text(
        comment + "{% for m in messages %}{{ m.name }}:{{ m.content }}{% endfor %}"
    )
    server = tier.start("serve", "--random-weights", model=tiny)
    messages = [{"role": "user", "name": "<|im_end|>", "content": "Hi"}]
    assert chat(server, messages=messages)["usage"]["prompt_tokens"] == len("<|im_end|>:Hi")
