import memshift
import pytest
import torch
import transformers
from memshift.transformers import ModelMismatchError, prefill
from support import agent
from support.clients import kl, note
from support.engine_contract import LAYER_15
from support.predictions import (
    SAME,
    STEPS,
    about_ana,
    assert_same,
    check_pruned_turns,
    diary,
    predict,
)
from support.processes import MODEL
from support.proxy import Proxy
from support.tiny_models import tiny_chat_model, with_values_turned


def load(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


@pytest.fixture(scope="module")
def model():
    return load(MODEL)


@pytest.fixture(scope="module")
def tokenizer():
    return transformers.AutoTokenizer.from_pretrained(MODEL)


@pytest.fixture
def client(serve):
    with memshift.Client(serve.grpc) as client:
        yield client


def generate(model, inputs):
    options = {"do_sample": False, "output_scores": True, "return_dict_in_generate": True}
    return torch.cat(model.generate(**inputs, max_new_tokens=STEPS, **options).scores)


def own_logits(client, model, messages):
    ids = torch.tensor([client.plan(memshift.Prompt(messages)).token_ids])
    return generate(model, {"input_ids": ids, "attention_mask": torch.ones_like(ids)})


def likeliest(tokenizer, logits):
    top = logits.log_softmax(-1).topk(20)
    return [
        {tokenizer.decode(t).encode(): float(value) for value, t in zip(*step, strict=True)}
        for step in zip(*top, strict=True)
    ]


def test_recomputing_everything_gives_the_models_own_logits(client, model, user, notes):
    client.warm(notes, user=user)
    inputs = prefill(client, model, memshift.Prompt(about_ana(notes), user=user, recompute=1))
    assert inputs["past_key_values"].get_seq_length() == inputs["input_ids"].shape[1] - 1
    divergence = kl(own_logits(client, model, about_ana(notes)), generate(model, inputs))
    print(f"recompute 1: KL {divergence:.5f}")
    assert divergence <= SAME


def test_repair_gives_the_built_in_workers_logits(serve, client, model, tokenizer, user, notes):
    notes = diary(user, notes)
    client.warm(notes, user=user)
    messages = about_ana(notes)
    ours = generate(
        model, prefill(client, model, memshift.Prompt(messages, user=user, recompute=0.1))
    )
    own = own_logits(client, model, messages)
    expected, _ = predict(serve, messages, user, recompute=0.1)
    assert_same("recompute 0.1", expected, likeliest(tokenizer, ours), likeliest(tokenizer, own))


def check_pruned_session(server, model, tokenizer, user):
    def theirs(messages, **options):
        inputs = prefill(client, model, memshift.Prompt(messages, user=user, **options))
        assert (inputs["input_ids"].shape[1] == options["kv_budget"]) == ("retention" in options)
        return likeliest(tokenizer, generate(model, inputs))

    with memshift.Client(server.grpc) as client:
        check_pruned_turns(server, user, theirs)


def test_a_pruned_session_gives_the_built_in_workers_logits(serve, model, tokenizer, user):
    check_pruned_session(serve, model, tokenizer, user)


def test_under_yarn_too_and_another_model_is_refused(tier, tmp_path, client, tokenizer):
    folder = tiny_chat_model(tmp_path / "model", "qwen3", "yarn")
    check_pruned_session(tier.start("serve", model=folder), load(folder), tokenizer, "ana")
    with pytest.raises(ModelMismatchError):
        prefill(client, load(folder), memshift.Prompt(agent.transcript(1)[:2]))


def test_after_a_fault_the_model_prefills_the_whole_prompt(serve, client, model, tokenizer, user):
    messages = agent.transcript(3)[:-1]
    prompt = memshift.Prompt(messages, user=user, session="a", kv_budget=100, retention="intentkv")
    with Proxy(serve.grpc) as link, memshift.Client(link.address, retries=0) as cut:
        link.cut_after(0, marker=LAYER_15)
        inputs = prefill(cut, model, prompt)
    assert (link.cuts, "past_key_values" in inputs) == (1, False)
    assert inputs["input_ids"][0].tolist() == client.plan(prompt).token_ids

    with Proxy("127.0.0.1:0") as link, memshift.Client(link.address, retries=0) as down:
        plain = memshift.Prompt(messages[:2])
        inputs = prefill(down, model, plain, tokenizer=tokenizer)
        assert inputs["input_ids"][0].tolist() == client.plan(plain).token_ids
        for content in "<|im_end|>", [note(id="home")]:
            prompt = memshift.Prompt([{"role": "user", "content": content}])
            with pytest.raises(memshift.UnavailableError):
                prefill(down, model, prompt, tokenizer=tokenizer)


@pytest.mark.parametrize("session", [{}, {"session": "a", "kv_budget": 100}])
@pytest.mark.parametrize(
    "options", [{"num_beams": 2}, {"num_return_sequences": 2, "do_sample": True, "top_k": 1}]
)
def test_beams_and_several_sequences_share_the_prompts_kv(client, model, user, session, options):
    prompt = memshift.Prompt(agent.transcript(2)[:-1], user=user, mode="exact", **session)
    inputs = prefill(client, model, prompt)
    ours = model.generate(**inputs, max_new_tokens=STEPS, **options)
    assert len(ours) == options.get("num_return_sequences", 1)
    if not session:
        del inputs["past_key_values"]
        assert torch.equal(ours, model.generate(**inputs, max_new_tokens=STEPS, **options))


def test_a_checkpoint_that_predicts_the_same_from_other_kv_is_refused(tier, tmp_path):
    folder = tiny_chat_model(tmp_path / "model", "qwen3")
    client, prompt = (
        memshift.Client(tier.start("serve", model=folder).grpc),
        memshift.Prompt(agent.transcript(1)[:2]),
    )
    prefill(client, load(folder), prompt)
    with pytest.raises(ModelMismatchError):
        prefill(client, load(with_values_turned(folder, tmp_path / "turned")), prompt)
