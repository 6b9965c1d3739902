"""memshift and its peers behind one call: the same weights and threads, and their caches on."""

import ctypes
import os
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import memshift
import torch
import transformers
from servers import engines
from servers.gguf_file import write_gguf
from servers.process import Running, free_port

from comparison.timing import CLIENTS, Json, at_once

HAS_BF16 = torch.cpu._is_avx512_bf16_supported()
# Without those instructions, bf16 products are several times slower than float32's.
DTYPE = "bfloat16" if HAS_BF16 else "float32"
LLAMA, LLAMA_REUSE = "llama.cpp", "llama.cpp --cache-reuse"  # Only the second serves many clients.
CONTEXT = 4352
PROMPT_CACHE_MIB = 1024  # As large as ours. Its default, twice over, would take 16 GiB.
M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # From <malloc.h>.

# Answers prompts of token ids at once, each with so many tokens.
Peer = Callable[[Sequence[list[int]], int], object]


@dataclass
class Setup:
    stack: ExitStack
    model: str
    threads: int

    def folder(self) -> Path:
        return Path(self.stack.enter_context(tempfile.TemporaryDirectory()))

    def role(self, role: str, *flags: object) -> Running:
        model = ["--model", self.model, "--device", "cpu", "--threads", self.threads]
        own = [] if role == "store" else model
        return self.stack.enter_context(engines.memshift(role, *flags, *own))


@dataclass
class Ours:
    """Its time is that of a whole HTTP request, with templating, tokenizing and the transfer."""

    server: Running
    address: str
    client: memshift.Client

    @classmethod
    def serve(cls, setup: Setup, *flags: object) -> "Ours":
        address = f"127.0.0.1:{free_port()}"
        server = setup.role("serve", "--grpc", address, "--data", setup.folder(), *flags)
        client = memshift.Client(address, worker=server.url)
        return cls(server, address, setup.stack.enter_context(client))

    def ask(self, prompt: memshift.Prompt, tokens: int = 1, **reuse: object) -> Json:
        reuse = {"method": prompt.method} | reuse
        fields = {"user": prompt.user, "max_tokens": tokens, "temperature": 0, "memshift": reuse}
        return dict(self.client.chat(prompt.messages, **fields))


def over_http(setup: Setup, url: str, fields: Callable[[int], Json]) -> Peer:
    http = setup.stack.enter_context(httpx.Client(base_url=url, trust_env=False, timeout=3600))

    def answer(prompts: Sequence[list[int]], tokens: int) -> None:
        def post(index: int) -> None:
            body = {"prompt": prompts[index], "max_tokens": tokens, "temperature": 0}
            body |= {"ignore_eos": True, **fields(index)}
            http.post("/v1/completions", json=body).raise_for_status()

        at_once(post, range(len(prompts)))

    return answer


def llama_cpp(setup: Setup, flags: Sequence[str]) -> dict[str, Peer]:
    folder = setup.folder()
    gguf = write_gguf(engines.model_folder(setup.model), folder / "model.gguf", bf16=HAS_BF16)
    peers = {}
    for name, slots, own in [(LLAMA, 1, []), (LLAMA_REUSE, CLIENTS, ["--cache-reuse", 32])]:
        size = ["--threads", setup.threads, "--parallel", slots, "--ctx-size", slots * CONTEXT]
        size += ["--cache-ram", PROMPT_CACHE_MIB]
        server = engines.llama_server(gguf, folder, *size, *own, *flags, native=True)
        # In a slot of its choosing, a reordered prompt would not meet the last one's cache.
        url = setup.stack.enter_context(server).url
        peers[name] = over_http(setup, url, lambda index: {"id_slot": index})
    return peers


def tuned_vllm(
    model: str, threads: int, corrector: str | None = None, context: int = CONTEXT
) -> AbstractContextManager[Running]:
    flags = ["--dtype", DTYPE, "--max-model-len", context]
    variables = {"OMP_NUM_THREADS": str(threads), "VLLM_CPU_KVCACHE_SPACE": "2"}
    return engines.vllm(model, corrector, *flags, **variables)


def vllm(setup: Setup) -> Peer:
    server = setup.stack.enter_context(tuned_vllm(setup.model, setup.threads))
    return over_http(setup, server.url, lambda _: {})


class Transformers:
    """It has no prefix cache, so a single prompt gets the best of its recent ones, if that pays."""

    KEPT = 3  # About 1 GiB at the longest, as the others have.
    # With a prefix, attention takes a mask and no longer skips its upper half.
    LEAST_SHARE = 0.1

    def __init__(self, model: str, threads: int) -> None:
        torch.set_num_threads(threads)
        # The other engines reuse their buffers. So does glibc, with these.
        for setting, value in (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 1 << 30):
            ctypes.CDLL(None).mallopt(setting, value)
        self.model = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=DTYPE)
        self._recent: list[tuple[list[int], Any]] = []

    def __call__(self, prompts: Sequence[list[int]], tokens: int) -> None:
        cache = transformers.DynamicCache(config=self.model.config)
        shared = [(len(os.path.commonprefix([prompts[0], old])), kv) for old, kv in self._recent]
        size, best = max(shared, key=lambda entry: entry[0], default=(0, cache))
        if len(prompts) == 1 and size >= self.LEAST_SHARE * len(prompts[0]):
            size = min(size, len(prompts[0]) - 1)
            for index, layer in enumerate(best.layers):
                cache.update(layer.keys[:, :, :size], layer.values[:, :, :size], index)
        ids = torch.tensor(prompts)
        lengths = {"min_new_tokens": tokens, "max_new_tokens": tokens}
        mask = torch.ones_like(ids)
        self.model.generate(ids, attention_mask=mask, past_key_values=cache, **lengths)
        if len(prompts) == 1:
            self._recent = [(prompts[0], cache), *self._recent][: self.KEPT]
