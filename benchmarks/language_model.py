"""What a token of SmolLM2-135M costs. It fails if a figure passes its limit on `c908x`.

    python benchmarks/language_model.py [TYPE ...] [--target x60]

It needs `pip install ".[models]"`, and downloads the model (270 MB) from the Hugging Face hub. One build, with a
context of 512 tokens, takes two prompts of 32 tokens and then one token at position 64. The modelled caches start
empty in each call, and the weights are far larger than they are.
"""

import argparse
import sys

import torch
import transformers

import tritonrv
from tritonrv import models

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPT = 32
TEXT = "A vector register holds many numbers, and one instruction works on all of them at once. "

MOST_CYCLES_FOR_A_TOKEN = {"int4": 12e6, "int8": 17e6}
MOST_CYCLES_FOR_A_PROMPTS_TOKEN = {"int4": 8e6}
MOST_FETCHED = 1.1  # from DRAM for one token, as a multiple of the weights' bytes
MOST_ERROR = 0.05  # of the logits, against those of the same rounding in torch
BITS = {"int4": 4.5, "int8": 8.5, "fp16": 16}


def measure(program, tokens, weights, parameters, target):
    """Print a row, and return the limits that it has passed."""
    reference, calls = models.rounded(program, weights=weights), []
    with tritonrv.device(target=target, runner="qemu", caches=True) as device:
        model = models.compile(program, weights=weights)
        for position, length in ((0, PROMPT), (PROMPT, PROMPT), (2 * PROMPT, 1)):
            inputs = tokens[:, position : position + length], position
            device.launches.clear()
            got, wanted = model(*inputs), reference(*inputs)
            calls.append(list(device.launches))
    prompt, _, token = calls

    weight_bytes, error = parameters * BITS[weights] / 8, (got - wanted).norm() / wanted.norm()
    cycles = sum(launch.estimated_cycles for launch in token)
    with_memory = cycles + sum(launch.memory_stall_cycles for launch in token)
    fetched = sum(launch.l2_fill_bytes for launch in token) / weight_bytes
    for_prompt = sum(launch.estimated_cycles for launch in prompt) / PROMPT
    millions = " | ".join(f"{each / 1e6:.1f} million" for each in (cycles, with_memory, for_prompt))
    print(f"| {weights} | {weight_bytes / 1e6:.0f} MB | {millions} | {fetched:.2f} | {error:.1%} |", flush=True)

    limits = {"error": not error < MOST_ERROR}
    if target == "c908x":
        limits["one token"] = cycles > MOST_CYCLES_FOR_A_TOKEN.get(weights, cycles)
        limits["the prompt"] = for_prompt > MOST_CYCLES_FOR_A_PROMPTS_TOKEN.get(weights, for_prompt)
        limits["DRAM"] = fetched > MOST_FETCHED
    return [f"{weights}: {limit}" for limit, is_passed in limits.items() if is_passed]


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("types", nargs="*", metavar="TYPE", default=["int4", "int8"], help=f"any of {', '.join(BITS)}")
    parser.add_argument("--target", default="c908x")
    settings = parser.parse_args()

    module = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    tokens = transformers.AutoTokenizer.from_pretrained(MODEL)(TEXT * 4, return_tensors="pt").input_ids
    program, parameters = models.export_decoder(module, most_tokens=PROMPT), module.num_parameters()

    headings = ["Weights", "Size", "One token", "With memory", "A token of a prompt", "Fetched / size", "Error"]
    print(f"| {' | '.join(headings)} |\n|{'---|' * len(headings)}", flush=True)
    passed = [limit for each in settings.types for limit in measure(program, tokens, each, parameters, settings.target)]
    sys.exit(f"over the limit: {', '.join(passed)}" if passed else 0)


if __name__ == "__main__":
    main()
