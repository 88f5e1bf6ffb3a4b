"""Register groups. A vector with `count` elements for each 64 bits of VLEN fills count * bits / 64 registers."""

COUNTS = (1, 2, 4, 8, 16, 32, 64)
REGISTERS = 32


def group(bits: int, count: int) -> int:
    """The registers that one vector takes up. A mask, or a fraction of a register, takes one."""
    return max(bits * count // 64, 1)


def vtype(bits: int, count: int) -> str:
    """As the assembler and the cost tables spell it: "e32m4". A count that is no power of two is rounded up."""
    eighths = bits // 8 << (count - 1).bit_length()
    return f"e{bits}m{eighths // 8}" if eighths >= 8 else f"e{bits}mf{8 // eighths}"


def capacity(count: int, vlen: int) -> int:
    """VLMAX."""
    return count * vlen // 64
