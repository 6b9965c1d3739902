"""Quantizes a layer with each format's own package, and reads it back with that package.

Each function returns the tensors that are stored, and the weights that they stand for.
"""

import importlib.util
import sys
from functools import cache
from pathlib import Path

import torch

TOOLS = Path(__file__).parents[2] / ".tools/formats"
sys.path.append(str(TOOLS))


@cache
def module_of(name):
    """Without its packages' __init__, which would import what only calibration needs."""
    parts = name.split(".")
    for count in range(1, len(parts)):
        package = importlib.util.module_from_spec(
            importlib.machinery.ModuleSpec(".".join(parts[:count]), None)
        )
        package.__path__ = [str(TOOLS.joinpath(*parts[:count]))]
        sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(name)


def rounded(weight, bits, group, symmetric):
    """AutoGPTQ's rounding to nearest: a layer of the new weights, their scales and their zeros."""
    quantizer = module_of("auto_gptq.quantization.quantizer").Quantizer()
    quantizer.configure(bits, perchannel=True, sym=symmetric)
    groups = weight.reshape(-1, group)
    quantizer.find_params(groups, weight=True)
    layer = torch.nn.Linear(*reversed(weight.shape), bias=False)
    layer.weight.data = quantizer.quantize(groups).view_as(weight)
    return layer, quantizer.scale.view(len(weight), -1), quantizer.zero.view(len(weight), -1)


def awq(weight, group):
    layer, scales, zeros = rounded(weight, 4, group, symmetric=False)
    sys.modules.setdefault("accelerate", None)
    sys.modules.setdefault("awq.utils.utils", type(sys)("utils")).get_best_device = lambda: "cpu"
    kind = module_of("awq.modules.linear.gemm").WQLinear_GEMM
    packed = kind.from_linear(
        layer, 4, group, scales=scales.T.contiguous(), zeros=zeros.T.contiguous()
    )
    read = module_of("awq.utils.packing_utils").dequantize_gemm
    return packed.state_dict(), read(
        packed.qweight, packed.qzeros, packed.scales.float(), 4, group
    ).T


def gptq(weight, bits, group, symmetric, reorders):
    outputs, inputs = weight.shape
    order = torch.randperm(inputs) if reorders else torch.arange(inputs)
    layer, scales, zeros = rounded(weight[:, order], bits, group, symmetric)
    layer.weight.data = layer.weight.data[:, order.argsort()]
    kind = module_of("auto_gptq.nn_modules.qlinear.qlinear_cuda").QuantLinear
    packed = kind(bits, group, inputs, outputs, False, weight_dtype=torch.float32)
    packed.pack(layer, scales, zeros, (order.argsort() // group).int())
    return packed.state_dict(), packed(torch.eye(inputs)).T


def compressed(weight, packs, **settings):
    from compressed_tensors import compressors, quantization
    from compressed_tensors.quantization.utils import calculate_qparams

    arguments = quantization.QuantizationArgs(**settings)
    rows, columns = settings.get("block_structure") or (
        len(weight) if settings["strategy"] == "tensor" else 1,
        settings.get("group_size", weight.shape[1]),
    )
    padding = (0, -weight.shape[1] % columns, 0, -len(weight) % rows)
    blocks = (
        torch.nn.functional.pad(weight, padding)
        .unflatten(1, (-1, columns))
        .unflatten(0, (-1, rows))
    )
    scale, zero = calculate_qparams(blocks.amin((1, 3)), blocks.amax((1, 3)), arguments)
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=arguments)
    kind = (
        compressors.PackedQuantizationCompressor
        if packs
        else compressors.NaiveQuantizationCompressor
    )
    stored = kind.compress(
        {"weight": weight, "weight_scale": scale, "weight_zero_point": zero}, scheme
    )
    return stored, kind.decompress(dict(stored), scheme)["weight"]


def fp8_blocks(weight):
    """As DeepSeek and Qwen publish them, and as transformers reads them."""
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    stored, _ = compressed(
        weight, False, num_bits=8, type="float", strategy="block", block_structure=[32, 64]
    )
    read = Fp8Dequantize(None)._dequantize_one(stored["weight"], stored["weight_scale"])
    return {"weight": stored["weight"], "weight_scale_inv": stored["weight_scale"]}, read
