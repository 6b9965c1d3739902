"""The client of memshift: notes, chat, and KV streams."""

from memshift._async_client import AsyncClient
from memshift._client import Client
from memshift._errors import (
    ConflictError,
    InvalidRequestError,
    MemshiftError,
    NotFoundError,
    UnavailableError,
)
from memshift._kv import AsyncKvStream, KvLayer, KvLayout, KvStream, Plan, StagedKv
from memshift._notes import Erasure, Hit, Memory, NewMemory, PutResult, Usage
from memshift._prompts import Prompt, memory_part, text_part

__all__ = [
    "AsyncClient",
    "AsyncKvStream",
    "Client",
    "ConflictError",
    "Erasure",
    "Hit",
    "InvalidRequestError",
    "KvLayer",
    "KvLayout",
    "KvStream",
    "Memory",
    "MemshiftError",
    "NewMemory",
    "NotFoundError",
    "Plan",
    "Prompt",
    "PutResult",
    "StagedKv",
    "UnavailableError",
    "Usage",
    "memory_part",
    "text_part",
]
