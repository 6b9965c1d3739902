import uuid
from concurrent.futures import ThreadPoolExecutor

import memshift
import pytest
import requests
from servers import engines
from support import agent
from support.clients import eventually, http, metric
from support.engine_contract import EngineContract
from support.predictions import (
    STEPS,
    about_ana,
    assert_same,
    check_pruned_turns,
    diary,
    predict,
    through,
)
from support.processes import MODEL, run
from support.tiny_models import tiny_chat_model

# In float32, so that the engine's own rounding does not hide ours.
COMMON = ["--enforce-eager", "--dtype", "float32", "--max-model-len", 1024]
BLOCK = 128  # tokens, on the CPU


def flags_of(engine):
    return ["--engine", "vllm", "--engine-url", engine.url, "--pass-through=false"]


def counter(engine, name):
    lines = requests.get(engine.url + "/metrics", timeout=60).text.splitlines()
    return float(next(line for line in lines if line.startswith(f"vllm:{name}_total")).split()[-1])


def complete(engine, tokens, **fields):
    """Reads any cache that the engine has."""
    body = {"prompt": tokens, "max_tokens": STEPS, "temperature": 0, "logprobs": 20} | fields
    reply = requests.post(engine.url + "/v1/completions", json=body, timeout=300).json()
    steps = reply["choices"][0]["logprobs"]["top_logprobs"]
    cached = reply["usage"]["prompt_tokens_details"]["cached_tokens"]
    return [{token.encode(): value for token, value in step.items()} for step in steps], cached


class TestSmolLM2(EngineContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def engine(link):
        with engines.vllm(MODEL, link.address, *COMMON, VLLM_SERVER_DEV_MODE="1") as engine:
            yield engine

    @pytest.fixture(scope="class")
    @staticmethod
    def engine_flags(engine):
        return flags_of(engine)

    @pytest.fixture
    def own_prediction(self, engine):
        return lambda tokens: complete(engine, tokens)[0]

    def test_a_ticket_serves_only_its_own_prompt_under_its_own_salt(
        self, engine, serve, user, notes
    ):
        with memshift.Client(serve.grpc) as client:
            client.warm(notes, user=user)
            staged = client.stage(memshift.Prompt(about_ana(notes), user=user, method="naive"))
            tokens, ours = staged.token_ids, {"memshift": {"ticket": staged.ticket}}
            other = memshift.StagedKv(staged.ticket, [*tokens[:-1], 500])

            def ask(tokens, salt, params=ours):
                return complete(engine, tokens, cache_salt=salt, kv_transfer_params=params)

            own, _ = ask(tokens, "own", None)
            assert ask(tokens, "another")[1] == ask(other.token_ids, staged.cache_salt)[1] == 0
            for params in [{"memshift": 1}, {"memshift": {"ticket": ["é"]}}, {"other": 1}]:
                assert ask(tokens, uuid.uuid4().hex, params)[1] == 0
            forged, _ = ask(other.token_ids, other.cache_salt)
            assert_same("forged", ask(other.token_ids, "own", None)[0], forged)
            assert not client.release(staged)

            staged = client.stage(memshift.Prompt(about_ana(notes), user=user, method="naive"))
            loaded, cached = ask(tokens, staged.cache_salt, {"memshift": {"ticket": staged.ticket}})
            assert (cached, client.release(staged)) == (len(tokens) - 1, True)
            assert_same("after a load", own, ask(tokens, None, None)[0], loaded)

    def test_a_shared_salt_that_the_corrector_did_not_give_gets_no_kv(
        self, engine, serve, user, notes
    ):
        with memshift.Client(serve.grpc) as client:
            client.warm(notes, user=user)
            staged = client.stage(memshift.Prompt(about_ana(notes), user=user, method="naive"))
            ours = {"memshift": {"ticket": staged.ticket, "shared_salt": user}}
            forged, _ = complete(engine, staged.token_ids, cache_salt=user, kv_transfer_params=ours)
            assert not client.release(staged)
        assert_same("forged", complete(engine, staged.token_ids, cache_salt="own")[0], forged)

    @pytest.mark.parametrize("mode", ["exact", "repair"])
    def test_a_next_turn_starts_from_the_engines_own_cache(
        self, engine, worker, api, user, notes, mode
    ):
        notes = diary(user, notes)
        api.warm(user, *notes)
        first = about_ana(notes)
        second = [*first, {"role": "assistant", "content": "Much."}, *about_ana([])]
        predict(worker, first, user, mode=mode)
        before = counter(engine, "prefix_cache_hits")
        ours, report = predict(worker, second, user, mode=mode)
        assert counter(engine, "prefix_cache_hits") - before >= BLOCK
        assert (report["session_tokens"] > 0, "fallback" in report) == (mode == "repair", False)
        requests.post(engine.url + "/reset_prefix_cache", timeout=60).raise_for_status()
        assert_same("next turn", predict(worker, second, user, mode=mode)[0], ours)

    def test_a_prompt_that_the_engine_holds_but_for_its_last_token(self, engine, worker, user):
        body = {"prompt": list(range(300, 301 + BLOCK)), "user": user, "max_tokens": 4}
        body |= {"temperature": 0}
        before = counter(engine, "prefix_cache_hits")
        replies = [http(worker, "POST", "/v1/completions", json=body).json() for _ in range(2)]
        assert counter(engine, "prefix_cache_hits") - before == BLOCK
        assert [reply["memshift"]["loaded_tokens"] for reply in replies] == [BLOCK, BLOCK]
        assert replies[0]["choices"] == replies[1]["choices"]

    def test_an_engine_that_cannot_reach_the_corrector_is_refused(self, tier, engine_flags):
        command = ["worker", "--http", "127.0.0.1:0", "--corrector", tier.start("serve").grpc]
        assert "takes no KV" in run(*command, *engine_flags).stderr

    def test_a_pruned_session_outlasts_preemption(self, engine, worker, user):
        messages, options = agent.transcript(5)[:-1], {"kv_budget": 150, "retention": "intentkv"}
        body = {"messages": messages, "user": user, "memshift": {"session": "a"} | options}
        body |= {"temperature": 0, "max_tokens": 40, "logprobs": True, "logit_bias": {"2": -100}}

        def ask():
            reply = http(worker, "POST", "/v1/chat/completions", json=body).json()
            return [token["logprob"] for token in reply["choices"][0]["logprobs"]["content"]]

        expected, before = ask(), counter(engine, "num_preemptions")
        loads = metric(worker, "worker_transfers_total")
        with ThreadPoolExecutor(1) as pool:
            preempted = pool.submit(ask)
            eventually(lambda: metric(worker, "worker_transfers_total") > loads)
            requests.post(
                engine.url + "/reset_prefix_cache?reset_running_requests=true", timeout=60
            )
        assert counter(engine, "num_preemptions") != before
        assert preempted.result() == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("kv_heads", "ranks"), [(3, 3), (1, 2)], ids=["split", "repeated"])
def test_each_tensor_parallel_rank_gets_its_heads(tier, tmp_path, kv_heads, ranks):
    model = MODEL if kv_heads == 3 else tiny_chat_model(tmp_path / "m", "qwen3", kv_heads=kv_heads)
    server = tier.start("serve", model=model)
    flags = [*COMMON, "--tensor-parallel-size", ranks]
    with engines.vllm(str(model), server.grpc, *flags, OMP_NUM_THREADS="1") as engine:
        worker = tier.worker(server, *flags_of(engine), model=None)
        check_pruned_turns(server, "", through(worker), pruning_shows=model == MODEL)
