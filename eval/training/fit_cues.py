"""Fits the weights of core/reuse/need.h.

It takes two files from `memshift eval need-examples`. It fits on the first, and prints the weights,
with their loss and that of the present ones on the second.
"""

import argparse
import json
from pathlib import Path

import torch
from torch import Tensor


def loss(weights: Tensor, rows: Tensor) -> Tensor:
    """The mean KL of the guess from each question's attention."""
    lengths = rows[:, -2].unique_consecutive(return_counts=True)[1].tolist()
    divergences = [
        torch.nn.functional.kl_div(
            (notes[:, :-2] @ weights).log_softmax(0),
            notes[:, -1] / notes[:, -1].sum(),
            reduction="sum",
        )
        for notes in rows.split(lengths)
    ]
    return torch.stack(divergences).mean()


def read(path: Path) -> tuple[Tensor, Tensor]:
    """The present weights, and the rows."""
    head, body = path.read_bytes().split(b"\n", 1)
    present = torch.tensor(json.loads(head), dtype=torch.float64)
    width = len(present) + 2
    return present, torch.frombuffer(bytearray(body), dtype=torch.float32).view(-1, width).double()


def fit(rows: Tensor, shape: torch.Size) -> Tensor:
    weights = torch.zeros(shape, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([weights], max_iter=400, line_search_fn="strong_wolfe")

    def step() -> Tensor:
        optimizer.zero_grad()
        # The penalty bounds the weight of a cue that never meets its label.
        value = loss(weights, rows) + 1e-6 * weights.square().sum()
        value.backward()
        return value

    optimizer.step(step)
    return weights.detach().round(decimals=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training", type=Path)
    parser.add_argument("held_out", type=Path)
    arguments = parser.parse_args()
    present, rows = read(arguments.training)
    fitted = fit(rows, present.shape)
    held_out = read(arguments.held_out)[1]
    losses = {"fitted": float(loss(fitted, held_out)), "present": float(loss(present, held_out))}
    print(json.dumps({"weights": fitted.tolist(), "held_out_loss": losses}))


if __name__ == "__main__":
    main()
