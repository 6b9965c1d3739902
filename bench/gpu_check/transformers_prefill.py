"""transformers_prefill.py FOLDER DEVICE TOKENS: prints the median milliseconds of a full prefill,
with SDPA in bf16 on random weights, that computes the last logits only."""

import statistics
import sys
import time

import torch
import transformers


def main() -> None:
    folder, device, tokens = sys.argv[1:]
    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device(device), torch.inference_mode():
        model = transformers.AutoModelForCausalLM.from_config(
            config, dtype=torch.bfloat16, attn_implementation="sdpa"
        ).eval()
        ids = torch.randint(config.vocab_size, (1, int(tokens)))
        times = []
        for _ in range(7):
            start = time.perf_counter()
            model(ids, logits_to_keep=1).logits.cpu()
            times.append(1000 * (time.perf_counter() - start))
    print(statistics.median(times[2:]))


if __name__ == "__main__":
    main()
