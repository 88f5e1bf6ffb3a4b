"""Shortening a failing kernel, a line at a time, for as long as it fails for the same cause."""

import re
import time
from dataclasses import replace

from fuzz.judge import Unfit, judge

VARIABLE = re.compile(r"(?<![\w.])(?![pn]\d)[a-z_]+\d+\b")  # `p1` and `n1` are parameters, and `tl.int8` a type
ASSIGNMENT = re.compile(r"( *)(\w+(?:, \w+)*) (\+?=) (.*)")
PRODUCT_STAGE = re.compile(r"(tile|result)\d+")  # A product's operands and epilogue are chains of these.
# A mask is either a variable, or conditions in brackets that reach to the end of the call.
MASK = re.compile(r", mask=(\w+(, other=(\w+|\([-\d.]+\)))?|\(.*(?=\)$))")


def indent(line):
    return len(line) - len(line.lstrip())


def tidy(lines):
    """Without dead assignments and empty blocks, or None if a variable is used but never set."""
    while True:
        read, assigned = set(), set(re.findall(r"for (\w+)", "\n".join(lines)))
        for line in lines:
            match = ASSIGNMENT.fullmatch(line)
            read.update(VARIABLE.findall(match[4] if match else line))
            assigned.update(match[2].split(", ") if match and match[3] == "=" else ())
        kept = []
        for line, after in zip(lines, [*lines[1:], ""], strict=False):
            match = ASSIGNMENT.fullmatch(line)
            dead = match and read.isdisjoint(match[2].split(", ")) and "atomic" not in line
            if not dead and not (line.endswith(":") and indent(after) <= indent(line)):
                kept.append(line)
        if len(kept) == len(lines):
            return lines if read <= assigned else None
        lines = kept or [""]


def simpler(case, at):
    """Ways to rewrite a line: each is the index after the lines that it replaces, and the lines to put there."""
    line = case.lines[at]
    end = next((k for k in range(at + 1, len(case.lines)) if indent(case.lines[k]) <= indent(line)), len(case.lines))
    yield end, []
    if line.endswith(":"):
        yield end, [inner[4:] for inner in case.lines[at + 1 : end]]
    match = ASSIGNMENT.fullmatch(line)
    if match and (type_ := case.types.get(match[2])) and not match[4].startswith("tl.full"):
        dtype, shape = type_
        operands = [name for name in VARIABLE.findall(match[4]) if case.types.get(name) == type_ and name != match[4]]
        for text in [f"tl.full({shape}, 1, tl.{dtype})", *dict.fromkeys(operands)]:
            yield end, [f"{match[1]}{match[2]} = {text}"]
    if match and (stage := PRODUCT_STAGE.fullmatch(match[2])):
        for earlier in dict.fromkeys(re.findall(rf"\b{stage[1]}\d+", match[4])):
            if earlier != match[4]:
                yield end, [f"{match[1]}{match[2]} = {earlier}"]
    if (unmasked := MASK.sub("", line)) != line:
        yield end, [unmasked]


def shrink(case, failure, seconds):
    machines = [failure.machine] if failure.machine else []
    deadline = time.monotonic() + seconds
    at = len(case.lines)
    while (at := min(at, len(case.lines)) - 1) >= 0 and time.monotonic() < deadline:
        for end, new in simpler(case, at):
            lines = tidy([*case.lines[:at], *new, *case.lines[end:]])
            if not lines or not any(re.search("tl.(store|atomic)", line) for line in lines):
                continue
            try:
                again = judge(shorter := replace(case, lines=lines), *machines)
            except (Unfit, SyntaxError):
                continue
            if again and again.cause == failure.cause:
                at = max(len(lines) - (len(case.lines) - end), 0)
                case, failure = shorter, again
                break
    return case, failure
