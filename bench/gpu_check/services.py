"""The store, a corrector and a worker as three processes, timed from an HTTP client."""

import statistics
from pathlib import Path
from typing import Any

from programs import Programs

from client import ROUNDS, Client, check_reuse


def time_repair(client: Client, worker: str, tokens: int) -> dict[str, Any]:
    rounds = [client.first_token(worker, client.new_prompt(tokens)) for _ in range(ROUNDS + 1)]
    report = rounds[-1][1]
    check_reuse(report)
    return {
        "ttft_ms": statistics.median(ms for ms, _ in rounds[1:]),
        "transfer": report["transfer"],
        "stage_ms": report["stage_ms"],
        "guard": report["guard"],
    }


def time_services(
    programs: Programs, model_flags: list[str], tokens: int, data: Path
) -> dict[str, Any]:
    grpc = ["--grpc", "127.0.0.1:0"]
    client = Client(programs, tokens)
    result, answers = {}, []
    with (
        programs.server("store", "--data", data, *grpc) as store,
        programs.server("corrector", "--store", store["grpc"], *grpc, *model_flags) as corrector,
    ):
        for transfer in ["auto", "inline"]:
            flags = ["--corrector", corrector["grpc"], "--transfer", transfer, *model_flags]
            with programs.server("worker", *flags) as worker:
                if transfer == "auto":
                    client.warm(worker["http"], corrector["http"])
                result[transfer] = time_repair(client, worker["http"], tokens)
                text = "".join(client.notes)
                reply = client.chat(worker["http"], text, 32, memshift={"mode": "full"})
                answers.append(reply["choices"])
    if answers[0] != answers[1]:
        raise RuntimeError("the answer depends on how the KV travelled")
    return result
