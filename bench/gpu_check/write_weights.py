"""write_weights.py FOLDER OUT DEVICE: saves that shape with seeded weights."""

import shutil
import sys
from pathlib import Path

import torch
import transformers


def main() -> None:
    folder, out, device = sys.argv[1:]
    torch.manual_seed(1)
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(out)
    for file in Path(folder).glob("tokenizer*"):
        shutil.copy(file, out)


if __name__ == "__main__":
    main()
