"""Costs are given, far apart, so that no timing decides which way a prompt takes."""

import memshift
import pytest
import torch
import transformers
from interop.test_transformers import generate, likeliest, load, own_logits
from memshift.transformers import Engine, ModelMismatchError
from support import agent
from support.clients import eventually, kl, metric
from support.engine_contract import LAYER_15
from support.predictions import SAME, STEPS, about_ana, check_pruned_turns, diary
from support.processes import MODEL
from support.proxy import Proxy
from support.tiny_models import tiny_chat_model

BUILT = 'corrector_chunk_builds_total{result="ok"}'
GO_ON = [{"role": "assistant", "content": "Much."}, {"role": "user", "content": "Go on."}]


@pytest.fixture(scope="module")
def model():
    return load(MODEL)


@pytest.fixture
def client(serve):
    with memshift.Client(serve.grpc) as client:
        yield client


@pytest.fixture
def engine_that(monkeypatch, client, model):
    def make(way, client=client, **options):
        quick, slow = ([{"amount": 8, "seconds": seconds}] for seconds in (1e-6, 1e6))
        costs = {"prefill": quick, "load": slow}
        if way == "loads":
            costs = {"prefill": slow, "load": quick}
        monkeypatch.setattr("memshift.transformers.measure_costs", lambda *_: costs)
        return Engine(client, model, **options)

    return make


def answer(engine, model, messages, user, **options):
    with engine.inputs(memshift.Prompt(messages, user=user, **options)) as inputs:
        return generate(model, inputs), inputs


def is_passed(inputs):
    return inputs.report.get("fallback", {}).get("reason") == "engine_is_faster"


@pytest.mark.parametrize("way", ["prefills", "loads"])
def test_a_next_turn_goes_on_from_the_kept_rows(engine_that, client, model, user, notes, way):
    engine, first = engine_that(way), about_ana(diary(user, notes))
    with engine.inputs(memshift.Prompt(first, user=user, mode="exact")) as before:
        model.generate(**before, max_new_tokens=STEPS, num_beams=2)
    logits, inputs = answer(engine, model, first + GO_ON, user, mode="exact")
    assert is_passed(before) == is_passed(inputs) == (way == "prefills")
    assert (before.kept_tokens, inputs.kept_tokens) == (0, before["input_ids"].shape[1])
    assert kl(own_logits(client, model, first + GO_ON), logits) <= SAME


def test_kept_rows_serve_no_other_user_mode_or_time(engine_that, client, model, user):
    engine, first = engine_that("prefills", kept=2), agent.transcript(1)[:2]

    def kept(user, **options):
        return answer(engine, model, first, user, **options)[1].kept_tokens > 0

    assert [kept(user), kept(user), kept(user, mode="full")] == [False, True, False]
    assert [kept(user + "2"), kept(""), kept(""), kept(user)] == [False, False, False, True]
    client.erase(user=user)
    assert [kept(user), kept(user + "2")] == [False, False]  # The second has made room.


def test_repaired_rows_never_serve_an_exact_prompt(engine_that, client, model, user):
    notes = [f"The code of locker {n} is {7919 * (n + 3)}, as Ana wrote.\n" for n in range(40)]
    client.warm(notes, user=user)
    question = {"type": "text", "text": "What is the code of locker 3?"}
    first = [{"role": "user", "content": [*map(memshift.memory_part, notes), question]}]
    engine = engine_that("loads", kept=2)
    assert answer(engine, model, first, user)[1].report["repaired_tokens"] > 0
    assert answer(engine, model, first, user)[1].kept_tokens > 0
    logits, inputs = answer(engine, model, first, user, mode="exact")
    assert inputs.kept_tokens == 0
    assert kl(own_logits(client, model, first), logits) <= SAME


def test_a_missed_note_is_encoded_once_the_block_ends(serve, engine_that, user):
    eventually(lambda: metric(serve, "corrector_encode_queue") == 0)
    before = metric(serve, BUILT)
    prompt = memshift.Prompt(about_ana(["Ana keeps bees on the roof. " * 5]), user=user)
    with pytest.raises(KeyboardInterrupt), engine_that("prefills").inputs(prompt):
        assert [metric(serve, name) for name in ("corrector_encode_queue", BUILT)] == [0, before]
        raise KeyboardInterrupt
    eventually(lambda: metric(serve, BUILT) == before + 1)


def test_with_measured_costs_a_pruned_session_is_as_the_built_in_workers(
    serve, client, model, user
):
    engine, tokenizer = Engine(client, model), transformers.AutoTokenizer.from_pretrained(MODEL)

    def theirs(messages, **options):
        return likeliest(tokenizer, answer(engine, model, messages, user, **options)[0])

    check_pruned_turns(serve, user, theirs)


def test_after_a_fault_the_model_prefills(serve, engine_that, client, model, user):
    messages = agent.transcript(3)[:-1]
    answer(engine_that("loads"), model, messages[:2], user)  # Checks the model.
    with Proxy(serve.grpc) as link, memshift.Client(link.address, retries=0) as cut:
        link.cut_after(0, marker=LAYER_15)
        logits, inputs = answer(engine_that("loads", cut), model, messages, user)
    assert (link.cuts, inputs.report) == (1, None)
    assert torch.equal(logits, own_logits(client, model, messages))


@pytest.mark.parametrize("family", ["olmo3", "qwen3_5_text"])
def test_sliding_and_recurrent_layers_keep_nothing(tier, tmp_path, client, notes, family):
    folder = tiny_chat_model(tmp_path / "model", family, None, 2, max_position_embeddings=2048)
    model, first = load(folder), about_ana(notes)
    with pytest.raises(ModelMismatchError):
        answer(Engine(client, model), model, first, "ana")
    with memshift.Client(tier.start("serve", model=folder).grpc) as own:
        engine = Engine(own, model)
        for messages in first, first + GO_ON:
            logits, inputs = answer(engine, model, messages, "ana", mode="exact")
            assert inputs.kept_tokens == 0 and inputs.report
            assert kl(own_logits(own, model, messages)[:1], logits[:1]) <= SAME
