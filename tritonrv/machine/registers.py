"""RVV's register groups.

The compiler gives a vector's length as a `count` of elements for each 64 bits of VLEN, as LLVM's `<vscale x count>`
does. Vectors of different element widths but the same count have the same number of lanes, and differ in LMUL.
"""

COUNTS = (1, 2, 4, 8, 16, 32, 64)
REGISTERS = 32
MAX_LMUL = 8
BITS_PER_COUNT = 64


def group(bits: int, count: int) -> int:
    """The registers that one vector takes up. A mask, or a fraction of a register, takes one."""
    return max(bits * count // BITS_PER_COUNT, 1)


def count_at_lmul(bits: int, lmul: int) -> int:
    """The count at which elements of this width fill `lmul` registers."""
    return lmul * BITS_PER_COUNT // bits


def capacity(count: int, vlen: int) -> int:
    """VLMAX, the number of lanes."""
    return count * vlen // BITS_PER_COUNT


def previous_power_of_two(number: int) -> int:
    """The largest that is at most the number, and at least 1."""
    return 1 << max(number.bit_length() - 1, 0)


def next_power_of_two(number: int) -> int:
    """The smallest that is no less than `number`. Only such a number of registers makes a group."""
    return 1 << (number - 1).bit_length()


def vtype(bits: int, count: int) -> str:
    """As the assembler and the cost tables spell it: "e32m4". A count that is no power of two is rounded up."""
    eighths_of_a_register = bits // 8 * next_power_of_two(count)
    if eighths_of_a_register >= 8:
        return f"e{bits}m{eighths_of_a_register // 8}"
    return f"e{bits}mf{8 // eighths_of_a_register}"
