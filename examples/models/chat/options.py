"""The command line of build.py."""

import argparse
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from tritonrv import Error

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QEMU_RAM_MIB = 256
MOST_TOKENS_A_CALL = 32
BITS_A_WEIGHT = {"fp32": 32, "fp16": 16, "int8": 8, "int4": 4}  # without the scales


@dataclass(frozen=True)
class Options:
    """`parse_options` says what each of these means."""

    model: str
    board: str
    target: str
    weights: str
    context: int
    max_new_tokens: int
    temperature: float
    top_k: int
    seed: int
    output: Path
    system: str | None
    ram: int | None
    run: bool

    @property
    def most_tokens(self) -> int:
        """The most tokens of a prompt that the model reads in one call."""
        return min(MOST_TOKENS_A_CALL, self.context)


class Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Leave out the usage, so that every error is one line."""
        raise Error(message)


def between(least: float, most: float) -> Callable[[str], float]:
    """Return a type for argparse: a number in this range, which is an integer if the bounds are."""

    def parse(text: str) -> float:
        value = type(least)(text)
        if not least <= value <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}, not {text}")
        return value

    parse.__name__ = type(least).__name__  # argparse names the type when the text is not a number
    return parse


def parse_options(arguments: Sequence[str] | None) -> Options:
    parser = Parser(description="Turn a chat model into one ELF, which answers on a board's console.")

    def add(*names: str, default: object, help: str, **others: Any) -> None:
        parser.add_argument(*names, default=default, help=f"{help} (default: {default})", **others)

    count = between(1, 1 << 20)
    add("--model", default=DEFAULT_MODEL, help="a name on the Hugging Face hub, or a folder")
    add("--board", default="virt", help="virt, xiaohui, or a board's file")
    add("--target", default="c908x", help="the core")
    add("--weights", default="int8", choices=BITS_A_WEIGHT, help="how the weights are stored")
    add("--context", default=512, type=count, metavar="N", help="the most tokens in a conversation")
    add("--max-new-tokens", default=256, type=count, metavar="N", help="the most tokens in an answer")
    add("--temperature", default=0.0, type=between(0.0, 100.0), metavar="T", help="0 always takes the likeliest token")
    add("--top-k", default=40, type=count, metavar="K", help="with a temperature, draw from the K likeliest")
    add("--seed", default=0, type=between(0, (1 << 64) - 1), metavar="N", help="the seed for those draws")
    add("-o", "--output", default="chat.elf", type=Path, metavar="FILE", help="where to write the ELF")
    parser.add_argument(
        "--system", type=as_utf8, metavar="TEXT", help="the system prompt (default: the chat template's own)"
    )
    parser.add_argument(
        "--ram", type=count, metavar="MIB", help=f"the RAM to fit in (default: the board's, or {QEMU_RAM_MIB} on QEMU)"
    )
    parser.add_argument("--run", action="store_true", help="start QEMU afterwards")
    options = Options(**vars(parser.parse_args(arguments)))

    if options.output.is_dir() or not os.access(options.output.parent, os.W_OK):
        raise Error(f"can't write {options.output}: give a file's name, in a folder that exists and may be written")
    return options


def as_utf8(argument: str) -> str:
    """Replace the bytes of an argument that are not UTF-8, as the firmware does with those from its console."""
    return os.fsencode(argument).decode(errors="replace")
