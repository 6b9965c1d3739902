"""Files of llama-quantize, against the gguf package's reader."""

import os

import gguf
import pytest
import torch
from servers.engines import model_folder
from servers.gguf_file import llama_tool, quantize, write_gguf
from support.clients import kl
from support.gguf_tools import with_weights_of
from support.logits import SAME, our_logits, prose_ids, their_logits
from support.tiny_models import tiny_chat_model


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("source")
    if model := os.environ.get("MEMSHIFT_TEST_MODEL"):
        folder = model_folder(model)
    else:  # K-quants need a multiple of 256.
        sizes = {"hidden_size": 256, "intermediate_size": 512, "tie_word_embeddings": True}
        folder = tiny_chat_model(
            scratch, "llama", attention_bias=False, mlp_bias=False, sureness=1, **sizes
        )
    return folder, write_gguf(folder, scratch / "m.gguf", bf16=True)


@pytest.mark.parametrize(
    "mix", ["Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K_M", "Q4_K_M", "Q5_K_M", "Q6_K"]
)
def test_each_type_matches_the_packages_reader(source, tmp_path, mix):
    folder, plain = source
    file = tmp_path / "m.gguf"
    quantize(plain, file, mix)
    assert mix.removesuffix("_M") in {t.tensor_type.name for t in gguf.GGUFReader(file).tensors}
    ids = prose_ids(folder, 100)
    expected = their_logits(with_weights_of(folder, file), ids)
    divergence, control = (kl(expected, our_logits(model, ids)) for model in (file, plain))
    print(f"{mix}: KL {divergence:.5f}, and {control:.4f} from the unquantized model")
    assert divergence <= SAME
    assert control > (1.2 * divergence if mix == "Q8_0" else 2 * SAME)


def test_a_split_file_loads_and_another_type_is_refused_by_name(source, tmp_path):
    folder, plain = source
    llama_tool("llama-gguf-split", "--split-max-tensors", 10, plain, tmp_path / "part")
    first, *others = sorted(tmp_path.glob("part-*"))
    assert others
    assert torch.equal(*(torch.tensor(our_logits(model, [1, 2])) for model in (first, plain)))
    quantize(plain, tmp_path / "m.gguf", "IQ4_NL")
    with pytest.raises(AssertionError, match="iq4_nl is not supported"):
        our_logits(tmp_path / "m.gguf", [1])
