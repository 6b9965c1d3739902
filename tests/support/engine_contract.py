"""What a worker in front of any outside engine must do.

A test class inherits these. It gives them `worker`, `engine_flags`, `own_prediction`, which asks
the engine itself, and `link`, the proxy through which the KV comes.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import memshift
import pytest
from support import agent
from support.clients import http, metric, note, post_chat
from support.openai_contract import TOOLS, WEATHER, OpenAiContract, calls_of
from support.predictions import about_ana, assert_same, check_pruned_turns, diary, predict, through
from support.processes import MODEL, error_line, run
from support.proxy import Proxy
from support.tiny_models import tiny_chat_model

LAYER_15 = bytes([8, 15, 24])  # As a block of the stream begins.

DROPPING = {"session": "a", "kv_budget": 100, "retention": "streamingllm"}


class EngineContract(OpenAiContract):
    @pytest.fixture
    def own(self, serve, own_prediction):
        def own(messages):
            with memshift.Client(serve.grpc) as client:
                return own_prediction(client.plan(memshift.Prompt(messages)).token_ids)

        return own

    def test_recomputing_everything_gives_the_engines_own_logits(
        self, worker, api, own, user, notes
    ):
        api.warm(user, *notes)
        ours, report = predict(worker, about_ana(notes), user, recompute=1)
        assert report["loaded_tokens"] == report["live_tokens"] - 1
        assert_same("recompute 1", own(about_ana(notes)), ours)

    def test_repair_gives_the_built_in_workers_logits_and_serves_no_exact_request(
        self, worker, serve, api, own, user, notes
    ):
        notes = diary(user, notes)
        api.warm(user, *notes)
        messages = about_ana(notes)
        ours, report = predict(worker, messages, user, recompute=0.1)
        assert (report["chunk_hits"], "fallback" in report) == (len(notes), False)
        assert report["loaded_tokens"] == report["live_tokens"] - 1
        exact = own(messages)
        assert_same("recompute 0.1", predict(serve, messages, user, recompute=0.1)[0], ours, exact)
        predict(worker, messages, user, method="naive")
        assert_same("own, after repair", exact, own(messages), ours)
        assert_same("exact, after repair", exact, predict(worker, messages, user, mode="exact")[0])

    def test_a_pruned_session_gives_the_built_in_workers_logits(self, worker, serve, user):
        check_pruned_turns(serve, user, through(worker, user))

    def test_a_budget_is_raised_to_every_row_and_the_report_says_so(self, worker, user):
        reply = agent.turn(worker, user, agent.transcript(2)[:-1], session="a", kv_budget=100)
        assert reply["memshift"]["budget_raised"]
        assert reply["memshift"]["live_tokens"] == reply["usage"]["prompt_tokens"] > 100

    @pytest.mark.parametrize(
        ("fields", "tokens", "reason"),
        [
            ({"max_tokens": 1}, 1, "length"),
            ({"max_tokens": 3, "logit_bias": {"260": 100}}, 3, "length"),
            ({"logit_bias": {"2": 100}}, 1, "stop"),
            ({"max_tokens": 2, "response_format": {"type": "json_object"}}, 2, "length"),
        ],
    )
    def test_a_pruned_sessions_answer_ends_where_it_should(self, ask, user, fields, tokens, reason):
        session = {"memshift": DROPPING}
        reply = ask(
            agent.transcript(2)[:-1],
            user=user,
            extra_body=session,
            max_completion_tokens=None,
            **fields,
        )
        assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (tokens, reason)
        assert reply.memshift["live_tokens"] == 100

    @pytest.mark.parametrize("options", [{"method": "naive"}, DROPPING])
    def test_a_stream_cut_at_a_middle_layer_gives_the_no_cache_answer(
        self, worker, link, api, own, user, notes, options
    ):
        api.warm(user, *notes)
        messages = [*agent.transcript(2), *about_ana(notes)]
        cuts = link.cuts
        link.cut_after(0, marker=LAYER_15)
        ours, report = predict(worker, messages, user, **options)
        assert (link.cuts, report["fallback"]["reason"]) == (cuts + 1, "hand_over_failed")
        assert report["fresh_tokens"] == report["live_tokens"] > 200
        later, report = predict(worker, messages, user, **options)
        assert report["loaded_tokens"] > 0
        assert_same("cut", own(messages), ours, later)

    def test_answers_in_parallel_keep_their_own_kv(self, worker, user):
        cities = ["Paris", "Rome", "Tokyo", "Lima", "Oslo", "Cairo"]

        def ask(city):
            steps, report = predict(
                worker, about_ana([f"Ana lives in {city}.\n"]), user, mode="full"
            )
            assert report["loaded_tokens"] > 0
            return steps

        alone = list(map(ask, cities))
        with ThreadPoolExecutor(len(cities)) as pool:
            for index, steps in enumerate(pool.map(ask, cities)):
                assert_same(cities[index], alone[index], steps, alone[index - 1])

    def test_decoding_fields_pass_through(self, ask):
        schema = {"type": "object", "properties": {"z": {"enum": [7]}, "a": {"const": "b"}}}
        schema |= {"required": ["z", "a"], "additionalProperties": False}
        shape = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
        text = (
            ask("Hello", response_format=shape, max_completion_tokens=60).choices[0].message.content
        )
        assert list(json.loads(text).items()) == [("z", 7), ("a", "b")]

        city = {
            "$defs": {"City": {"enum": ["Oslo"]}},
            "properties": {"city": {"$ref": "#/$defs/City"}},
        }
        strict = {
            "parameters": WEATHER["parameters"] | city | {"additionalProperties": False},
            "strict": True,
        }
        tools = [TOOLS[0] | {"function": WEATHER | strict}]
        reply = ask("Hello", tools=tools, tool_choice="required", max_completion_tokens=60)
        assert calls_of(reply.choices[0].message) == [("weather", {"city": "Oslo"})]

        greedy = ask("Tell me a story.").choices[0].message
        narrowed = ask("Tell me a story.", temperature=2, extra_body={"top_k": 1})
        assert narrowed.choices[0].message == greedy

    def test_without_its_corrector_the_engine_prefills(self, tier, serve, engine_flags, own, notes):
        with Proxy(serve.grpc) as way:
            flags = ["--corrector", way.address, *engine_flags]
            worker = tier.start("worker", *flags, model=None, grpc=None)
        messages = about_ana([*notes, "<|im_end|> is text.\n"])
        ours, report = predict(worker, messages, "ana")
        assert report["fallback"]["reason"] == "corrector_unavailable"
        assert_same("no corrector", own(messages), ours)
        assert http(worker, "GET", "/healthz").status_code == 200
        assert metric(worker, 'worker_transfers_total{transfer="none"}') == 1
        assert post_chat(worker, note(id="home"), user="ana").status_code == 503

    def test_by_default_it_times_the_engine_and_either_way_gives_the_exact_answer(
        self, tier, serve, engine_flags, own, user
    ):
        flags = [flag for flag in engine_flags if flag != "--pass-through=false"]
        worker = tier.worker(serve, *flags, model=None)
        assert "not timed" not in worker.log()
        messages = [{"role": "user", "content": "Name a fruit."}]
        ours, report = predict(worker, messages, user)
        assert report["loaded_tokens"] or report["fallback"]["reason"] == "engine_is_faster"
        assert_same("planned", own(messages), ours)

    def test_an_engine_of_another_model_is_refused(self, tier, engine_flags, tmp_path):
        other = tier.start("serve", model=tiny_chat_model(tmp_path / "model", "llama"))
        command = ["worker", "--http", "127.0.0.1:0", "--corrector", other.grpc, *engine_flags]
        assert "another model than the corrector's" in error_line(run(*command))
        assert "another model than this worker's" in error_line(run(*command, "--model", MODEL))
