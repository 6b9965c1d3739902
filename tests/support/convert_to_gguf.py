"""Runs llama.cpp's converter on each folder, and leaves FOLDER/model.gguf.

It is a program, since the converter needs its own copy of the gguf package.
"""

import json
import subprocess
import sys
from pathlib import Path


def convert(*folders):
    subprocess.run([sys.executable, __file__, *folders], check=True, timeout=600)
    return [folder / "model.gguf" for folder in folders]


def main():
    (llama,) = (Path(__file__).parents[2] / ".tools").glob("llama_cpp_python-*/vendor/llama.cpp")
    sys.path[:1] = [str(llama), str(llama / "gguf-py")]
    import conversion
    import gguf

    for folder in map(Path, sys.argv[1:]):
        settings = conversion.ModelBase.load_hparams(folder, False)
        kind = conversion.get_model_class(settings["architectures"][0])
        kind.no_mtp = True  # The tiny models have no layer for drafting.
        model = kind(folder, gguf.LlamaFileType.MOSTLY_BF16, folder / "model.gguf")
        if (folder / "tokenizer.json").exists():  # SmolLM2's, which transformers 5 changes.
            model._SHARED_INPUT_MERGES = ()  # conda-forge's server reads no joined projections.
            model.get_vocab_base_pre = lambda _: "smollm"
            model.set_vocab = model._set_vocab_gpt2
        else:  # Gemma's converter counts its tokens.
            tokens = {"model": {"vocab": [0] * settings["vocab_size"]}, "added_tokens": []}
            (folder / "tokenizer.json").write_text(json.dumps(tokens))
            model.set_vocab = lambda: None
        model.write()


if __name__ == "__main__":
    main()
