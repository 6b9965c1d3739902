import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import psutil

CLIENTS = 16
QUIET_PERCENT = 20  # Of one core.
QUIET_SECONDS = 0.15

Input = TypeVar("Input")
Json = dict[str, Any]


def _await_quiet() -> None:
    """The last side's threads may still spin: vLLM's do for a second."""
    for _ in range(40):
        if sum(psutil.cpu_percent(QUIET_SECONDS, percpu=True)) <= QUIET_PERCENT:
            return
    print("The machine is busy, which spoils this timing.", file=sys.stderr)


def milliseconds(work: Callable[[Input], object], given: Input) -> float:
    _await_quiet()
    start = time.perf_counter()
    work(given)
    return 1000 * (time.perf_counter() - start)


def at_once(work: Callable[[Any], object], inputs: Sequence[Any]) -> list[Any]:
    with ThreadPoolExecutor(CLIENTS) as pool:
        return list(pool.map(work, inputs))


def in_turns(
    title: str, sides: Mapping[str, Callable[[Input], object]], inputs: Sequence[Input]
) -> dict[str, list[float]]:
    """Times every side on each input, so that a change in the machine's speed falls on all."""
    print(title, file=sys.stderr)
    rounds = [{name: milliseconds(side, given) for name, side in sides.items()} for given in inputs]
    return {name: [own[name] for own in rounds] for name in sides}


def spread(values: Sequence[float]) -> Json:
    figures = {"median": statistics.median(values), "least": min(values), "most": max(values)}
    return {name: float(f"{value:.4g}") for name, value in figures.items()}


def ratio(above: Sequence[float], below: Sequence[float]) -> Json:
    """Round by round."""
    return spread([a / b for a, b in zip(above, below, strict=True)])
