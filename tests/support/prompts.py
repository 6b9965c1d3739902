"""Prompts and streams of CorrectorService."""

import numpy


def memory(text):
    return {"text": text, "memory": {}}


def chat_prompt(user, *parts):
    parts = [{"text": part} if isinstance(part, str) else part for part in parts]
    return {"user": user, "chat": {"messages": [{"role": "user", "parts": parts}]}}


def joined(header, blocks):
    """[layer, side, token, head, dim] of bfloat16 bits."""
    layout = header.plan.layout
    layers = [[] for _ in range(layout.layers)]
    for block in blocks:
        shape = (2, block.tokens, header.heads, layout.head_dim)
        layers[block.layer].append(numpy.frombuffer(block.data, "<u2").reshape(shape))
    return numpy.stack([numpy.concatenate(layer, axis=1) for layer in layers])
