import gguf
import torch
from support.logits import in_float


def with_weights_of(folder, file):
    """The Llama in `folder`, with the file's weights as the gguf package decodes them."""
    model = in_float(folder)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, model.config.num_hidden_layers)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(file).tensors}
    for name, weight in model.named_parameters():
        tensor = tensors[names.get_name(name, (".weight", ".bias"))]
        values = torch.tensor(gguf.dequantize(tensor.data, tensor.tensor_type))
        if "q_proj" in name or "k_proj" in name:
            values = (
                values.unflatten(0, (-1, model.config.head_dim // 2, 2))
                .transpose(1, 2)
                .flatten(0, 2)
            )
        weight.data = values
    return model
