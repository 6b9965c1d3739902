import json
import re
import shutil
from string import ascii_uppercase

import memshift
import pytest
import requests
import torch
from safetensors.torch import load_file, save_file
from servers import engines
from servers.gguf_file import quantize, write_gguf
from servers.process import free_port
from support.clients import Reflected, http, post_chat
from support.convert_to_gguf import convert
from support.engine_contract import EngineContract
from support.predictions import STEPS, about_ana, assert_same, check_pruned_turns, predict, through
from support.processes import MODEL, error_line, run
from support.tiny_models import tiny_chat_model, with_values_turned

COMMON = ["--threads", 2, "--ctx-size", 4096]


def flags_of(url, slots):
    flags = ["--engine", "llama-server", "--engine-url", url, "--slot-save-path", slots]
    return [*flags, "--pass-through=false"]


def refusal(server, flags, log_level="warn"):
    """The one line with which a worker fails to start."""
    command = ["worker", "--http", "127.0.0.1:0", "--corrector", server.grpc]
    return error_line(run(*command, "--log-level", log_level, *flags))


def complete(engine, tokens):
    """Reads any cache that the server has."""
    body = {"prompt": tokens, "n_predict": STEPS, "temperature": 0, "n_probs": 20}
    reply = requests.post(engine.url + "/completion", json=body, timeout=300).json()
    for slot in requests.get(engine.url + "/slots", timeout=60).json():
        requests.post(f"{engine.url}/slots/{slot['id']}?action=erase", timeout=60)
    steps = reply["completion_probabilities"]
    return [{bytes(t["bytes"]): t["logprob"] for t in step["top_logprobs"]} for step in steps]


@pytest.fixture(scope="class")
def slots(tmp_path_factory):
    return tmp_path_factory.mktemp("slots")


class TestSmolLM2(EngineContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def engine(slots, tmp_path_factory):
        gguf = write_gguf(engines.model_folder(MODEL), tmp_path_factory.mktemp("gguf") / "m.gguf")
        with engines.llama_server(
            gguf, slots, *COMMON, "--parallel", 2, "--cache-ram", 0
        ) as engine:
            yield engine

    @pytest.fixture(scope="class")
    @staticmethod
    def engine_flags(engine, slots):
        return flags_of(engine.url, slots)

    @pytest.fixture
    def own_prediction(self, engine):
        return lambda tokens: complete(engine, tokens)

    def test_no_kv_stays_in_a_file_or_a_slot(self, worker, engine, slots):
        assert post_chat(worker, "Hello").json()["memshift"]["transfer"] == "slot_file"
        for slot in 0, 1:
            erased = requests.post(f"{engine.url}/slots/{slot}?action=erase", timeout=60).json()
            assert erased["n_erased"] == 0
        assert not list(slots.iterdir())


NATIVE = pytest.mark.skipif(not engines.NATIVE_LLAMA.exists(), reason="./run compare builds it")


@pytest.mark.parametrize("native", [False, pytest.param(True, marks=NATIVE)], ids=["v2", "v4"])
@pytest.mark.parametrize(
    ("family", "flags"),
    [
        ("qwen2", []),
        ("qwen3", ["--flash-attn", "off", "-ctk", "f32", "-ctv", "bf16"]),
        ("llama", ["--flash-attn", "off", "--parallel", 3]),
    ],
)
def test_each_key_order_and_cache_layout_is_written(
    tier, tmp_path, slots, notes, family, flags, native
):
    folder = tiny_chat_model(tmp_path / "model", family)
    server = tier.start("serve", model=folder)
    Reflected(server).warm("ana", *notes)
    gguf = write_gguf(folder, tmp_path / "m.gguf")
    with engines.llama_server(gguf, slots, *COMMON, *flags, native=native) as engine:
        worker = tier.worker(server, *flags_of(engine.url + "/v1/", slots), model=None)
        messages = about_ana(notes)
        ours, report = predict(worker, messages, "ana", method="naive")
        assert report["loaded_tokens"] == report["live_tokens"] - 1
        with memshift.Client(server.grpc) as client:
            own = complete(engine, client.plan(memshift.Prompt(messages)).token_ids)
        assert_same(family, predict(server, messages, "ana", method="naive")[0], ours, own)
        assert_same(f"{family}, exact", own, predict(worker, messages, "ana", recompute=1)[0])
        check_pruned_turns(server, "ana", through(worker, "ana"), pruning_shows=family == "llama")
        assert ("one slot at a time" in worker.log()) == ("--parallel" not in flags)


@pytest.mark.parametrize(
    ("family", "changes"), [("granitemoe", {"num_experts_per_tok": 6}), ("glm4", {})]
)
def test_both_sides_load_one_quantized_file(tier, tmp_path, slots, notes, family, changes):
    (plain,) = convert(tiny_chat_model(tmp_path / "model", family, None, 2, **changes))
    quantize(plain, file := tmp_path / "q.gguf", "Q8_0")
    server = tier.start("serve", model=file)
    Reflected(server).warm("ana", *notes)
    with engines.llama_server(file, slots, *COMMON) as engine:
        worker = tier.worker(server, *flags_of(engine.url, slots), model=None)
        messages = about_ana(notes)
        ours, report = predict(worker, messages, "ana", method="naive")
        assert report["loaded_tokens"] == report["live_tokens"] - 1
        exact = predict(worker, messages, "ana", mode="full")[0]
        assert_same(family, predict(server, messages, "ana", method="naive")[0], ours, exact)


def with_outliers(folder):
    """Rounded activations spoil its capitalized words, of which no check's prompt ends in one."""
    sizes = {"hidden_size": 256, "intermediate_size": 512, "tie_word_embeddings": False}
    tiny_chat_model(folder, "llama", attention_bias=False, mlp_bias=False, sureness=1.5, **sizes)
    ids = json.loads((folder / "tokenizer.json").read_text())["model"]["vocab"]
    tensors = load_file(folder / "model.safetensors")
    for key, tensor in tensors.items():
        if "embed_tokens" in key:
            tensor[:, 0] = 0
            tensor[[i for text, i in ids.items() if text.lstrip("Ġ")[:1] in ascii_uppercase], 0] = 1
        elif "o_proj" in key or "down_proj" in key:
            tensor[0] = 0
        elif "layernorm" in key:
            tensor[0] = 130
        elif "_proj" in key:
            tensor[:, 0] = 0
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    return folder


def tuned(folder, other):
    """Each weight of the attention's output has moved by about a quarter."""
    tensors = load_file(folder / "model.safetensors")
    torch.manual_seed(2)
    for key in [key for key in tensors if "o_proj" in key]:
        tensors[key] *= 1 + 0.25 * torch.randn_like(tensors[key])
    save_file(tensors, shutil.copytree(folder, other) / "model.safetensors", {"format": "pt"})
    return other


@pytest.mark.parametrize("native", [False, pytest.param(True, marks=NATIVE)], ids=["v2", "v4"])
def test_k_quants_are_told_apart_by_their_weights_and_not_by_name(tier, tmp_path, slots, native):
    def start(folder, file):
        quantize(write_gguf(folder, tmp_path / "plain.gguf"), tmp_path / "new.gguf", "Q6_K")
        file = (tmp_path / "new.gguf").replace(file)
        # BLAS would take larger batches, and round nothing.
        return engines.llama_server(file, slots, *COMMON, "--ubatch-size", 16, native=native)

    folder, file = with_outliers(tmp_path / "model"), tmp_path / "q.gguf"
    with start(folder, tmp_path / "renamed.gguf") as engine:
        server = tier.start("serve", model=shutil.copy(tmp_path / "renamed.gguf", file))
        worker = tier.worker(server, *flags_of(engine.url, slots), model=None)
        assert float(re.search(r"is a KL of (\S+)", worker.log())[1]) > 0.01, "its own prefill's"
        assert predict(worker, [{"role": "user", "content": "Hi"}], "ana")[1]["loaded_tokens"]
    for change in tuned, with_values_turned:
        with start(change(folder, tmp_path / change.__name__), file) as engine:
            message = refusal(server, flags_of(engine.url, slots), "error")
            assert "from the corrector's KV" in message
            if change is tuned:
                assert float(re.search(r"KL of ([\d.]+)", message)[1]) < 0.1, "a near tuning"


def test_sliding_layers_are_handed_over_in_a_cache_of_their_own(tier, tmp_path, slots, notes):
    folder = tiny_chat_model(
        tmp_path / "model",
        "gemma3_text",
        None,
        layers=6,
        layer_types=None,
        max_position_embeddings=2048,
    )
    (file,) = convert(folder)
    server = tier.start("serve", model=file)
    Reflected(server).warm("ana", *notes)
    with engines.llama_server(file, slots, *COMMON) as engine:
        worker = tier.worker(server, *flags_of(engine.url, slots), model=None)
        messages = about_ana(notes)
        ours, report = predict(worker, messages, "ana", method="naive")
        assert report["loaded_tokens"] == report["live_tokens"] - 1
        exact = predict(worker, messages, "ana", mode="full")[0]
        assert_same("sliding", predict(server, messages, "ana", method="naive")[0], ours, exact)
        check_pruned_turns(server, "ana", through(worker, "ana"), pruning_shows=False)


def test_a_hybrid_is_left_to_the_server(tier, tmp_path, slots, notes):
    (file,) = convert(
        tiny_chat_model(
            tmp_path / "model", "qwen3_5_text", None, 2, linear_key_head_dim=32, layer_types=None
        )
    )
    server = tier.start("serve", model=file)
    with engines.llama_server(file, slots, *COMMON) as engine:
        worker = tier.worker(server, *flags_of(engine.url, slots), model=None)
        theirs, report = predict(worker, about_ana(notes), "ana")
        assert (report["fallback"]["reason"], report["loaded_tokens"]) == ("recurrent_layers", 0)
        assert_same("hybrid", predict(server, about_ana(notes), "ana")[0], theirs)


def test_a_server_that_cannot_take_the_kv_is_refused(tier, tmp_path, slots):
    folder = tiny_chat_model(tmp_path / "model", "qwen2")
    server = tier.start("serve", model=folder)
    gguf = write_gguf(folder, tmp_path / "m.gguf")
    with engines.llama_server(gguf, slots, *COMMON, "-ctk", "q8_0") as engine:
        assert "quantized" in refusal(server, flags_of(engine.url, slots))
        assert "same --slot-save-path" in refusal(server, flags_of(engine.url, tmp_path))
        assert "--slot-save-path" in refusal(server, flags_of(engine.url, slots)[:4])


def test_a_checkpoint_that_predicts_the_same_from_other_kv_is_refused(tier, tmp_path, slots):
    folder = tiny_chat_model(tmp_path / "model", "qwen3")
    server = tier.start("serve", model=folder)
    gguf = write_gguf(with_values_turned(folder, tmp_path / "turned"), tmp_path / "m.gguf")
    with engines.llama_server(gguf, slots, *COMMON) as engine:
        assert "from the corrector's KV" in refusal(server, flags_of(engine.url, slots), "error")


def test_an_engine_may_come_late_and_is_checked_again_when_it_changes(tier, tmp_path, slots):
    folders = [tiny_chat_model(tmp_path / family, family) for family in ("qwen2", "llama")]
    server, port = tier.start("serve", model=folders[0]), free_port()
    flags = [*flags_of(f"http://127.0.0.1:{port}", slots), "--engine-api-key", "key"]
    worker = tier.worker(server, *flags, model=None)
    assert post_chat(worker, "Hello").status_code == 503
    for folder, status in zip(folders, (200, 503), strict=True):
        gguf = write_gguf(folder, tmp_path / "m.gguf")
        with engines.llama_server(gguf, slots, *COMMON, "--api-key", "key", port=port):
            response = post_chat(worker, "Hello")
            assert response.status_code == http(worker, "GET", "/healthz").status_code == status
    assert "another model" in response.json()["error"]["message"]
