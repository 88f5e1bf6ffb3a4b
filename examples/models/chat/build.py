"""Turn a chat model of Hugging Face's into one ELF, which answers on a board's console with no operating system.

    python examples/models/chat/build.py --run

It needs `pip install ".[models]"`. By default it downloads SmolLM2-135M-Instruct (270 MB, Apache-2.0, by Hugging Face).
"""

import dataclasses
import os
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import firmware
import transformers
from chat_template import split_template, template_tables
from firmware import MIB
from options import BITS_A_WEIGHT, QEMU_RAM_MIB, Options, parse_options
from tokeniser_tables import tokeniser_tables

import tritonrv
from tritonrv import Error, models
from tritonrv.machine.board import Board, load_board


def choose_board(options: Options) -> Board:
    """Return the board, with as much RAM as the program may use."""
    board = load_board(options.board)
    if board.console is None:
        raise Error(f"the board {board.name} has no UART to chat on. Choose virt or xiaohui.")
    if options.run and not board.qemu_machine:
        raise Error(f"QEMU has no machine for the board {board.name}, so leave out --run")
    ram_mib = options.ram or (QEMU_RAM_MIB if board.qemu_machine else None)
    return dataclasses.replace(board, ram_size=ram_mib * MIB) if ram_mib else board


def load(kind: Any, name: str) -> Any:
    try:
        return kind.from_pretrained(name)
    except Exception as error:  # transformers and the libraries below it raise errors of many kinds
        raise Error(f"can't load {name}: {error}") from None


def load_model(name: str) -> tuple[transformers.PreTrainedModel, transformers.PreTrainedTokenizerFast]:
    """Return the model, and the tokeniser that its tokenizer.json describes.

    That is the tokeniser that it was trained with. `AutoTokenizer` builds its own pre-tokeniser for some models, and so
    loses SmolLM2's `Digits`.
    """
    module = load(transformers.AutoModelForCausalLM, name)
    tokeniser = load(transformers.PreTrainedTokenizerFast, name)
    logit_count = module.config.get_text_config().vocab_size
    if max(tokeniser.get_vocab().values()) >= logit_count:
        raise Error(f"the tokeniser has more tokens than the {logit_count} that the model knows")
    return module, tokeniser


def least_weight_bytes(module: transformers.PreTrainedModel, options: Options) -> int:
    return module.num_parameters() * BITS_A_WEIGHT[options.weights] // 8


def compile_model(module: transformers.PreTrainedModel, options: Options, board: Board, folder: Path) -> None:
    """Write the model's library and header in the folder."""
    program = models.export_decoder(module, context=options.context, most_tokens=options.most_tokens)
    cache_bytes = sum(buffer.nbytes for buffer in program.buffers())
    firmware.check_fit(least_weight_bytes(module, options) + cache_bytes, board)
    weights = None if options.weights == "fp32" else options.weights
    models.compile(program, weights=weights).save(folder, name=firmware.LIBRARY)


def build(options: Options) -> list[str]:
    """Write the ELF, and print the memory that it takes. Return the command that runs it."""
    board = choose_board(options)
    # Nothing runs on the device. Opening it on QEMU keeps out of the code any instruction that QEMU lacks.
    simulator = {"runner": "qemu", "board": options.board} if board.qemu_machine else {}
    with tritonrv.device(target=options.target, harts=1, **simulator) as device:
        # Whatever can be refused is checked before the compile, which is the long part.
        module, tokeniser = load_model(options.model)
        firmware.check_fit(least_weight_bytes(module, options), board)
        tables = template_tables(split_template(tokeniser, options.system), options.context)
        tables |= tokeniser_tables(tokeniser)

        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            compile_model(module, options, board, folder)
            elf = firmware.link(folder, device, board, tables, options)
            parts, total = firmware.memory_used(elf, board)
            firmware.check_fit(total, board)
            shutil.copyfile(elf, options.output)

    for part, size in parts.items():
        print(f"{part:24}{size / MIB:8.1f} MiB")
    print(f"{'in all':24}{total / MIB:8.1f} MiB, of the {board.ram_size / MIB:g} MiB on {board.name}")
    if board.qemu_machine:
        return firmware.qemu_command(options.output, device, board)
    return firmware.gdb_command(options.output)


def main(arguments: Sequence[str] | None = None) -> None:
    transformers.logging.disable_progress_bar()
    try:
        options = parse_options(arguments)
        command = build(options)
    except (Error, OSError) as error:
        sys.exit("error: " + " ".join(str(error).split()))
    except KeyboardInterrupt:
        sys.exit(130)
    print(f"Wrote {options.output}. To run it:\n{shlex.join(command)}", flush=True)
    if options.run:
        os.execvp(command[0], command)


if __name__ == "__main__":
    main()
