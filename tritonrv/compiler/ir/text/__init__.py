"""The IR as text, at any level. What `print_kernel` writes, `parse_kernel` reads.

    lanes0 = Lanes(longest_strip=1024)                       vector lengths come first, if there are any
    kernel scale(%x: ptr, %n: i32) {
      %2: i32[64] = iota                              results with their types, then the op's name
      %3: i1[64] = icmp %2, %n [predicate='slt']      operands, then attributes in Python's syntax
      %4: i32[64] = add %2, i32 1                     a constant is written where it is used
      for i32 0, %n, i32 1 (%5: i32) {                a region, with its arguments
        ; a comment
      }
    }

The text holds no source positions. A parsed op gets the position of its own line.
"""

from tritonrv.compiler.ir.text.parser import parse_kernel
from tritonrv.compiler.ir.text.printer import print_kernel

__all__ = ["parse_kernel", "print_kernel"]
