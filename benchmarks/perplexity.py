"""What fewer bits cost a language model in perplexity. It fails if ours is over 1% worse than ggml's rounding.

    python benchmarks/perplexity.py [--model NAME] [--text FILE]

It needs `pip install ".[models]"`, and downloads SmolLM2-135M-Instruct (270 MB) from the Hugging Face hub. A simulator
would take hours over the text, so our figures come from `models.rounded`. The text is cut into windows of 512 tokens,
and each window starts with an empty context.
"""

import argparse
import copy
import math
import sys
from pathlib import Path

import torch
import torch.nn.functional as F
import transformers

from tritonrv import models

WINDOW = 512
MOST_OVER_GGML = 1.01


class Logits(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, tokens):
        return self.model(tokens, use_cache=False).logits


def as_ggml_rounds(weights, bits):
    """Q8_0 takes the largest of each 32 weights as 127, and Q4_0 takes it as -8. The scales are fp16."""
    blocks = weights.reshape(-1, 32)
    extreme = blocks.gather(1, blocks.abs().argmax(1, keepdim=True))
    scale, least, largest = (extreme.abs() / 127, -127, 127) if bits == 8 else (extreme / -8, -8, 7)
    return ((blocks / scale).nan_to_num().round().clamp(least, largest) * scale.half()).reshape(weights.shape)


def with_ggmls_weights(module, bits):
    """The activations stay in fp32, which ggml's would not."""
    module = copy.deepcopy(module)
    for weights in module.parameters():
        if weights.dim() == 2:
            weights.copy_(as_ggml_rounds(weights, bits))
    return module


def perplexity(module, windows):
    losses = [float(F.cross_entropy(module(window[None])[0, :-1], window[1:])) for window in windows]
    return math.exp(sum(losses) / len(losses))


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, default=Path("/usr/share/common-licenses/GPL-3"))
    settings = parser.parse_args()

    # A text file's line breaks and indentation are easy to predict, and would flatter every row.
    text = " ".join(settings.text.read_text(encoding="utf-8").split())
    tokens = torch.tensor(transformers.AutoTokenizer.from_pretrained(settings.model)(text).input_ids)
    windows = tokens[: len(tokens) // WINDOW * WINDOW].reshape(-1, WINDOW)
    module = Logits(transformers.AutoModelForCausalLM.from_pretrained(settings.model, dtype=torch.float32)).eval()
    program = torch.export.export(module, (windows[:1],))

    print(f"{windows.numel():,} tokens\n\n| Weights | Ours | ggml's rounding |\n|---|---|---|")
    print(f"| fp32 | {perplexity(module, windows):.2f} | |", flush=True)
    too_high = []
    for bits in (8, 4):
        ours = perplexity(models.rounded(program, weights=f"int{bits}"), windows)
        ggmls = perplexity(with_ggmls_weights(module, bits), windows)
        print(f"| int{bits} | {ours:.2f} | {ggmls:.2f} (Q{bits}_0) |", flush=True)
        too_high += [f"int{bits}"] * (ours > MOST_OVER_GGML * ggmls)
    sys.exit(f"over the limit: {', '.join(too_high)}" if too_high else 0)


if __name__ == "__main__":
    main()
