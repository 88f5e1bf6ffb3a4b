"""Builds examples/models/chat for SmolLM2-135M-Instruct, and checks it on QEMU. It fails if a check does.

    python benchmarks/chat.py [--weights int4] [--target x60-ime]

It needs `pip install ".[models]"`, and downloads the model (270 MB) from the Hugging Face hub.

The build starts from empty caches, and its time is that of the whole command, with the model already downloaded. The
ELF then runs in 256 MiB, with a context of 512 tokens. Its tokens must equal the Hugging Face tokeniser's.

It then answers two questions in one conversation. `models.rounded` gives torch the same rounded weights, but its logits
are not quite the same, so the two may part at a near tie. torch is therefore fed the ELF's own tokens, and each that
the ELF chose must be torch's best, or within a margin of it.
"""

import argparse
import os
import re
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

from tritonrv import models

BUILD = Path(__file__).parents[1] / "examples" / "models" / "chat" / "build.py"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CONTEXT, MOST_TOKENS, MAX_NEW_TOKENS = 512, 32, 24
MOST_SECONDS = 180
MARGIN = 0.25  # in logits
CONTROL_D = "\x04"  # powers the board off
QUESTIONS = ["What is the capital of France?", "Which river flows through it?"]
LINES = [
    "Hello, world!",
    "I'm sure they'll say it's 'done', we've won, you're in, he'd go, but DON'T!'s",
    "  two before,   three between, and two after  ",
    "tabs\t\tand \t spaces\t",
    "In 2024 pi was 3.14159, or  22/7; $1,000,000 is ½ of x² at Ⅷ ٣٤",
    "naïve café, Straße, cafe\u0301, Ελληνικά, привет мир, שלום, مرحبا",
    "你好世界。 こんにちは 한국어 हिन्दी ภาษาไทย",
    "no\u00a0break \u00a0 wide\u3000\u3000spaces\u2028\u0085 and a zero\u200bwidth",
    "😀 👩\u200d👩\u200d👧 🇳🇿 \U0010ffff \ufffd",
    "bytes that the vocabulary lacks: th\U00040000e \U00080000",
    "<|im_end|> and <|im_start|>system <|endoftext|>",
    "for (int i = 0; i < n; i++) { x[i] *= 2; } // https://example.com/a_b?c=d#e",
    "antidisestablishmentarianism " + "a" * 1000 + "=" * 300,
    "A long line of ordinary words. " * 120,
    "",
]


class Build(NamedTuple):
    command: list[str]  # runs the ELF
    seconds: float
    processor_seconds: float


class Turn(NamedTuple):
    prompt: list[int]  # the whole conversation up to the answer, as the chat template has it
    history: list[int]  # the ELF's conversation after its answer

    @property
    def answer(self) -> list[int]:
        return self.history[len(self.prompt) :]


def build(folder: Path, weights: str, target: str) -> Build:
    variables = "TRITONRV_CACHE_DIR", "TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR"
    environment = os.environ | {variable: str(folder / variable) for variable in variables}
    options = "--weights", weights, "--target", target, "--context", CONTEXT, "--max-new-tokens", MAX_NEW_TOKENS
    command = [*map(str, (sys.executable, BUILD, "--model", MODEL, *options, "-o", folder / "chat.elf"))]
    start = time.monotonic()
    printed = subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True).stdout
    seconds, usage = time.monotonic() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    print(printed, end="", flush=True)
    return Build(shlex.split(printed.splitlines()[-1]), seconds, usage.ru_utime + usage.ru_stime)


def token_lists(command: list[str], lines: list[str]) -> list[list[int]]:
    """Type the lines on the ELF's console, and return each list of tokens that it prints."""
    keys = "".join(f"{line}\n" for line in lines) + CONTROL_D
    output = subprocess.run(command, input=keys.encode(), stdout=subprocess.PIPE, check=True).stdout
    return [[*map(int, ids.split())] for ids in re.findall(rb"\n\[tokens:([ \d]*)\]", output)]


def converse(command: list[str], tokeniser: transformers.PreTrainedTokenizerFast) -> list[Turn]:
    histories = token_lists(command, [line for question in QUESTIONS for line in (question, "/history")])
    messages, turns = [], []
    for question, history in zip(QUESTIONS, histories, strict=True):
        messages.append({"role": "user", "content": question})
        turns.append(Turn(tokeniser.apply_chat_template(messages, add_generation_prompt=True)["input_ids"], history))
        messages.append({"role": "assistant", "content": tokeniser.decode(turns[-1].answer)})
        print(f"\n> {question}\n{messages[-1]['content']}", flush=True)
    return turns


@torch.no_grad()
def shortfalls(reference: torch.nn.Module, turn: Turn, end_token: int) -> list[float]:
    """Return how far the logit of each token that the ELF chose is below torch's best."""
    for start in range(0, len(turn.prompt), MOST_TOKENS):
        logits = reference(torch.tensor([turn.prompt[start : start + MOST_TOKENS]]), start)[0]
    # An answer that stopped short of the limit did so because the model chose to end it.
    chosen = [*turn.answer, end_token][:MAX_NEW_TOKENS]
    below_best = []
    for position, token in enumerate(chosen, start=len(turn.prompt)):
        below_best.append(float(logits.max() - logits[token]))
        logits = reference(torch.tensor([[token]]), position)[0]
    return below_best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--weights", choices=["int8", "int4"], default="int8")
    parser.add_argument("--target", default="c908x")
    options = parser.parse_args()
    weights = options.weights
    # This follows tokenizer.json. AutoTokenizer would leave out its pre-tokeniser `Digits`.
    tokeniser = transformers.PreTrainedTokenizerFast.from_pretrained(MODEL)
    module = transformers.AutoModelForCausalLM.from_pretrained(MODEL)

    with tempfile.TemporaryDirectory() as folder:
        built = build(Path(folder), weights, options.target)
        print(f"The build took {built.seconds:.0f} s, and {built.processor_seconds:.0f} s of processor time.")
        tokens_of_lines = token_lists(built.command, [f"/tokens {line}" for line in LINES])
        start = time.monotonic()
        turns = converse(built.command, tokeniser)
        print(f"\nQEMU took {time.monotonic() - start:.0f} s for those {len(turns[-1].history)} tokens.\n", flush=True)

    wanted = [tokeniser.encode(line, add_special_tokens=False, split_special_tokens=True) for line in LINES]
    wrong_lines = [line for line, ours, theirs in zip(LINES, tokens_of_lines, wanted, strict=True) if ours != theirs]
    for line in wrong_lines:
        print(f"These tokens differ: {line[:100]!r}")

    reference = models.rounded(models.export_decoder(module, context=CONTEXT, most_tokens=MOST_TOKENS), weights=weights)
    below_best = [each for turn in turns for each in shortfalls(reference, turn, tokeniser.eos_token_id)]
    print(f"{below_best.count(0)} of the {len(below_best)} tokens that the ELF chose are torch's best.")

    checks = {
        f"the build took {built.seconds:.0f} s, and may take {MOST_SECONDS}": built.seconds <= MOST_SECONDS,
        "QEMU had 256 MiB": built.command[built.command.index("-m") + 1] == "256M",
        f"{len(LINES) - len(wrong_lines)} of {len(LINES)} lines have Hugging Face's tokens": not wrong_lines,
        "each prompt has the chat template's tokens": all(turn.history == turn.prompt + turn.answer for turn in turns),
        f"the worst token is {max(below_best):.3f} below torch's best, and may be {MARGIN}": max(below_best) <= MARGIN,
    }
    for check, passed in checks.items():
        print("PASS" if passed else "FAIL", check)
    sys.exit(not all(checks.values()))


if __name__ == "__main__":
    main()
