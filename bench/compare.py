"""Times memshift against other engines, and against itself, as docs/judge/speed.md describes."""

import argparse
import itertools
import json
import os
import platform
import random
import re
import shlex
import signal
from contextlib import ExitStack
from pathlib import Path

from comparison import against_itself, contenders
from comparison.against_peers import Race
from comparison.chart import draw
from comparison.divergence import Reference
from comparison.like_for_like import MIXES, PREFILLED, LikeForLike
from comparison.timing import CLIENTS, Json
from servers import engines
from servers.gguf_file import quantize, write_gguf

MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")]
PEERS = ["transformers", "vLLM"]  # Beside llama.cpp, which the decode figure needs.


def cpu_name() -> str:
    facts = re.findall(
        r"^(cpu family|model|model name)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.M
    )
    return ", ".join(f"{name} {value}" for name, value in dict(facts).items()) or platform.machine()


def against_peers(setup: contenders.Setup, flags: argparse.Namespace) -> Json:
    peers = contenders.llama_cpp(setup, shlex.split(flags.llama_flags))
    if "vLLM" in flags.peers:
        peers["vLLM"] = contenders.vllm(setup)
    if "transformers" in flags.peers:
        peers["transformers"] = contenders.Transformers(setup.model, setup.threads)
    return Race(setup, peers, flags.rounds).run(flags.notes, flags.tokens)


def like_for_like(setup: contenders.Setup, flags: argparse.Namespace) -> Json:
    reference = Reference(setup.model)
    folder = setup.folder()
    plain = write_gguf(
        engines.model_folder(setup.model), folder / "plain.gguf", contenders.HAS_BF16
    )
    found = {}
    for kind in flags.quantize:
        gguf = plain
        if mix := MIXES[kind]:
            quantize(plain, gguf := folder / f"{mix}.gguf", mix)
        with ExitStack() as stack:
            own = contenders.Setup(stack, setup.model, setup.threads)
            race = LikeForLike(own, kind, gguf, shlex.split(flags.llama_flags))
            if mix is None and "vLLM" in flags.peers:
                race.peers["vLLM"] = contenders.vllm(own)
            if mix is None and "transformers" in flags.peers:
                race.peers["transformers"] = contenders.Transformers(setup.model, setup.threads)
            race.prefill(64, rounds=1)  # Warms every side up.
            found[kind] = {
                "kl_from_float32": race.divergence(reference),
                "first_token": [race.first_token(n, flags.rounds) for n in flags.notes if n >= 10],
                "prefill": race.prefill(PREFILLED, flags.rounds),
                "decode": [race.decode(n, flags.rounds) for n in (1, CLIENTS)],
                "trace": race.trace() if flags.trace else None,
            }
    return found


def measure(model: str, part: str, flags: argparse.Namespace) -> Json:
    random.seed(1)
    facts = {"model": model, "cpu": cpu_name(), "dtype": contenders.DTYPE, "threads": flags.threads}
    with ExitStack() as stack:
        setup = contenders.Setup(stack, model, flags.threads)
        if part == "peers":
            return facts | against_peers(setup, flags)
        if part == "like":
            return facts | like_for_like(setup, flags)
        return facts | against_itself.FIGURES[part](setup, 2 * flags.rounds + 1)


def main() -> None:
    parts = ["peers", "like", *against_itself.FIGURES]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=MODELS)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--notes", type=int, nargs="+", default=[1, 3, 10, 40])
    parser.add_argument("--tokens", type=int, nargs="*", default=[1000, 4000])
    parser.add_argument("--quantize", nargs="+", choices=MIXES, default=list(MIXES))
    parser.add_argument("--trace", action=argparse.BooleanOptionalAction, default=True)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--llama-flags", default="-fa on", help="for llama-server")
    parser.add_argument("--out", type=Path, default=Path("build/comparison"), help="for results")
    flags = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the servers end too.
    flags.out.mkdir(parents=True, exist_ok=True)
    for model, part in itertools.product(flags.models, flags.only):
        result = json.dumps(measure(model, part, flags), indent=2)
        (flags.out / f"{part}-{Path(model).name}.json").write_text(result)
        print(result, flush=True)
    if races := [json.loads(file.read_text()) for file in sorted(flags.out.glob("peers-*.json"))]:
        draw(races, flags.out / "first-token.svg")


if __name__ == "__main__":
    main()
