from typing import Any

import numpy
import torch
from numpy.typing import NDArray


def to_tensor(rows: NDArray[Any]) -> torch.Tensor:
    """Of a layer's keys or values, sharing their memory."""
    return torch.from_numpy(rows.view(numpy.int16)).view(torch.bfloat16)
