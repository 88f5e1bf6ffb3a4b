"""Turns a Hugging Face tokeniser into the tables that tokeniser.c reads. That file describes their layouts."""

import json
import sys
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from tokenizers import Regex, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from tritonrv import Error

Description = dict[str, Any]  # what a tokenizer.json holds, or a part of it

LETTER, NUMBER, SPACE, ISOLATED = 1, 2, 4, 8
NO_TOKEN = -1
SURROGATES = range(0xD800, 0xE000)
UNSUPPORTED_BPE_OPTIONS = (
    "dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix", "byte_fallback", "ignore_merges",
)  # fmt: skip


def tokeniser_tables(tokeniser: PreTrainedTokenizerFast) -> dict[str, bytes]:
    """Return the contents of each table, by its name."""
    description = json.loads(tokeniser.backend_tokenizer.to_str())
    check_supported(description)
    vocabulary, spellings = description["model"]["vocab"], byte_spellings()

    merges = {
        (vocabulary[left], vocabulary[right]): (rank, vocabulary[left + right])
        for rank, (left, right) in enumerate(description["model"]["merges"])
    }
    texts = token_texts(description)
    return {
        "character_ranges": words(character_ranges(isolates_digits=len(pre_tokeniser_steps(description)) > 1)),
        "byte_tokens": words([vocabulary.get(spelling, NO_TOKEN) for spelling in spellings]),
        "merges": words(sorted((*pair, *result) for pair, result in merges.items())),
        "token_offsets": words(np.cumsum([0, *map(len, texts)])),
        "token_bytes": b"".join(texts),
    }


def words(numbers: ArrayLike) -> bytes:
    """Return integers as the bytes of a C array of `int32_t`."""
    return np.array(numbers, dtype="<i4").tobytes()


def pre_tokeniser_steps(description: Description) -> list[Description]:
    whole = description["pre_tokenizer"] or {"type": "none"}
    return whole.get("pretokenizers", [whole])


def check_supported(description: Description) -> None:
    """Raise unless tokeniser.c would give the same tokens as the tokeniser that this describes."""

    def require(condition: bool, problem: str) -> None:
        if not condition:
            raise Error(f"the tokeniser is not supported: {problem}. Use a byte-level BPE like SmolLM2's or GPT-2's.")

    model, steps = description["model"], pre_tokeniser_steps(description)
    kinds = [step["type"] for step in steps]
    require(model["type"] == "BPE", f"its model is {model['type']}")
    require(kinds in (["ByteLevel"], ["Digits", "ByteLevel"]), f"its pre-tokeniser is {' then '.join(kinds)}")
    require(steps[0].get("individual_digits", True), "it keeps digits together")
    require(steps[-1]["use_regex"], "it does not cut the text into words")
    require(not steps[-1]["add_prefix_space"], "it adds a space before the text")
    require(not description["normalizer"], "it normalises the text")
    for option in UNSUPPORTED_BPE_OPTIONS:
        require(not model.get(option), f"it sets `{option}`")
    for added in description["added_tokens"]:
        require(added["special"], f"its added token {added['content']!r} is not special")
        require(not added["lstrip"] and not added["rstrip"], f"its token {added['content']!r} swallows white space")


def byte_spellings() -> list[str]:
    """Return the character that stands for each byte in the vocabulary.

    A byte that is a visible character of Latin-1 stands for itself. The others take U+0100 and up, in order.
    """
    visible = {*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)}
    stand_ins = iter(range(0x100, 0x200))
    return [chr(byte if byte in visible else next(stand_ins)) for byte in range(256)]


def token_texts(description: Description) -> list[bytes]:
    """Return the bytes of each token. A special token has none, and nor has one that no text could give."""
    byte_of = {spelling: byte for byte, spelling in enumerate(byte_spellings())}
    texts = {
        token: bytes(byte_of[character] for character in spelling)
        for spelling, token in description["model"]["vocab"].items()
        if all(character in byte_of for character in spelling)
    }
    texts |= {added["id"]: b"" for added in description["added_tokens"]}
    return [texts.get(token, b"") for token in range(max(texts) + 1)]


def character_ranges(isolates_digits: bool) -> np.ndarray:
    """Return the first code point and the class of each run of code points that have the same class.

    The `tokenizers` library is asked about every character, since it may know another release of Unicode than Python.
    """
    everything = "".join(chr(code) for code in range(sys.maxunicode + 1) if code not in SURROGATES)
    members = {
        bit: normalizers.Replace(Regex(others), "").normalize_str(everything)
        for bit, others in ((LETTER, r"\P{L}+"), (NUMBER, r"\P{N}+"), (SPACE, r"\S+"))
    }
    if isolates_digits:
        # The runs alternate, and the first is not of digits.
        runs = pre_tokenizers.Digits(individual_digits=False).pre_tokenize_str(everything)
        members[ISOLATED] = "".join(run for run, _ in runs[1::2])

    classes = np.zeros(sys.maxunicode + 1, np.int32)
    for bit, characters in members.items():
        classes[list(map(ord, characters))] |= bit
    starts = np.flatnonzero(np.diff(classes, prepend=-1))
    return np.stack([starts, classes[starts]], axis=1)
