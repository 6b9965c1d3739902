"""The forward pass against transformers in float32."""

import json
import os

import pytest
import torch
import transformers
from servers.engines import model_folder
from support.clients import kl
from support.logits import (
    ISAS,
    SAME,
    check_against_transformers,
    our_logits,
    prose_ids,
    their_logits,
)
from support.processes import MODEL
from support.tiny_models import FAMILIES, OTHER_FAMILIES, ROPES, rope_parameters, tiny_model

WRONG = 0.05


def test_a_real_model_matches_over_800_tokens():
    name = os.environ.get("MEMSHIFT_TEST_MODEL", MODEL)
    folder = model_folder(name)
    ids = prose_ids(folder, 800)
    isas = ISAS[: 1 + torch.cpu._is_avx512_bf16_supported()]
    print(f"{name}: KL {check_against_transformers(folder, folder, ids, isas)}")


@pytest.mark.parametrize("family", OTHER_FAMILIES)
def test_each_family_matches_and_a_changed_one_does_not(tmp_path, family):
    tiny_model(family).save_pretrained(tmp_path)
    ids = torch.randint(512, (400,)).tolist()
    expected = their_logits(tmp_path, ids)
    divergence = check_against_transformers(tmp_path, tmp_path, ids, ISAS)
    config = json.loads((tmp_path / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | OTHER_FAMILIES[family][1]))
    wrong = kl(expected, our_logits(tmp_path, ids))
    print(f"{family}: KL {divergence:.5f}, and {wrong:.3f} when wrong")
    assert wrong > 5 * max(SAME, divergence)


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe", "gpt_oss"])
def test_experts_match_everywhere_when_none_is_left_out(tmp_path, family):
    tiny_model(family, num_experts_per_tok=6).save_pretrained(tmp_path)
    ids = torch.randint(512, (400,)).tolist()
    print(f"{family}: KL {check_against_transformers(tmp_path, tmp_path, ids):.5f}")


def test_the_text_model_of_a_multimodal_checkpoint_loads(tmp_path):
    text = tiny_model("gemma3_text")
    sight = {
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
    }
    config = transformers.Gemma3Config(text_config=text.config, vision_config=sight)
    whole = transformers.Gemma3ForConditionalGeneration(config)
    whole.model.language_model.load_state_dict(text.model.state_dict())
    ids = torch.randint(512, (100,)).tolist()
    for as_published in True, False:
        whole.save_pretrained(tmp_path, save_original_format=as_published)
        assert kl(their_logits(whole.eval(), ids), our_logits(tmp_path, ids)) <= SAME


@pytest.mark.parametrize("rope", ROPES)
@pytest.mark.parametrize("family", FAMILIES)
def test_a_tiny_model_matches_and_a_wrong_one_does_not(tmp_path, family, rope):
    model = tiny_model(family, rope)
    model.save_pretrained(tmp_path, max_shard_size="300KB")
    assert (tmp_path / "model.safetensors.index.json").exists()
    ids = torch.randint(512, (800,)).tolist()
    expected = their_logits(tmp_path, ids)
    divergences = [kl(expected, our_logits(tmp_path, ids, isa)) for isa in ISAS]
    assert max(divergences) <= SAME

    wrong = []
    config = json.loads((tmp_path / "config.json").read_text())
    for other in ROPES.keys() - {rope}:
        changed = config | {"rope_parameters": rope_parameters(other)}
        (tmp_path / "config.json").write_text(json.dumps(changed))
        wrong.append(kl(expected, our_logits(tmp_path, ids, {})))
    keys = model.model.layers[1].self_attn.k_proj.weight
    keys.data = keys.data.roll(len(keys) // 2, dims=0)
    model.save_pretrained(tmp_path, max_shard_size="300KB")
    wrong.append(kl(expected, our_logits(tmp_path, ids, {})))
    print(f"{family}, {rope}: KL {max(divergences):.5f}, and at least {min(wrong):.3f} when wrong")
    assert min(wrong) > WRONG
