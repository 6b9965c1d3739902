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
import sys
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from comparison import against_itself, contenders, like_for_like
from comparison.against_peers import Race
from comparison.chart import draw
from comparison.divergence import predictions
from comparison.like_for_like import FIGURES, MIXES, LikeForLike
from comparison.timing import Json
from servers import engines
from servers.gguf_file import quantize, write_gguf

MODELS = [f"HuggingFaceTB/SmolLM2-{size}-Instruct" for size in ("135M", "360M")]
# Only the unquantized race of `like` can do without llama.cpp.
PEERS = [contenders.LLAMA, "vLLM", "transformers"]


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


def at_each_precision(setup: contenders.Setup, flags: argparse.Namespace) -> Json:
    folder = setup.folder()
    plain = write_gguf(
        engines.model_folder(setup.model), folder / "plain.gguf", contenders.HAS_BF16
    )
    if "kl" in flags.figures:
        predictions(setup.model, "float32")  # While memory is free.
    notes = [n for n in flags.notes if n >= 10]
    found: Json = {}
    for kind in flags.quantize:
        gguf = plain
        if mix := MIXES[kind]:
            quantize(plain, gguf := folder / f"{mix}.gguf", mix)
        own = shlex.split(flags.llama_flags)
        rivals: dict[str, Callable[[contenders.Setup], like_for_like.Rival]] = {
            contenders.LLAMA: partial(like_for_like.llama_cpp, gguf=gguf, flags=own),
            "vLLM": like_for_like.vllm,
            "transformers": like_for_like.transformers,
        }
        found[kind] = {}
        with ExitStack() as ours:
            race = LikeForLike(replace(setup, stack=ours), kind)
            for name in [contenders.LLAMA] if mix else flags.peers:
                with ExitStack() as theirs:
                    rival = rivals[name](replace(setup, stack=theirs))
                    found[kind][name] = race.race(rival, flags.figures, notes, flags.rounds)
                print(kind, name, json.dumps(found[kind][name]), file=sys.stderr, flush=True)
    return found


def measure(model: str, part: str, flags: argparse.Namespace) -> Json:
    random.seed(1)
    facts = {"model": model, "cpu": cpu_name(), "dtype": contenders.DTYPE, "threads": flags.threads}
    with ExitStack() as stack:
        setup = contenders.Setup(stack, model, flags.threads)
        if part == "peers":
            return facts | against_peers(setup, flags)
        if part == "like":
            return facts | at_each_precision(setup, flags)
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
    parser.add_argument("--figures", nargs="+", choices=FIGURES, default=FIGURES, help="of `like`")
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
