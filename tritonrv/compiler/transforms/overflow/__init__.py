"""Decides where index arithmetic may be treated as arithmetic on unbounded integers.

Triton's integers wrap, and TTIR does not even say which of them are signed. The index analysis wants polynomials that
never wrap. One rule joins the two:

    The analysis reads an op as exact only if the op is marked `no_wrap`, or if constants alone show that it fits.
    Every other integer is an unknown, which the code computes just as the kernel wrote it.

This package makes the marks. It bounds the magnitude of each op by the kernel's arguments, its grid and the scalars
that it loads, and checks that the bound fits the op's type. For `pid * 1024 + iota[1024]` the check is
`1024 * programs + 1023 < 2**31`.

- A check that needs only the arguments and the grid is made by the host before the launch, so it costs the kernel
  nothing. If it fails, the kernel is compiled again without that mark.
- A check that needs a loaded scalar is made by the kernel, which then holds two versions of the code that follows:
  the marked one, and a fallback without those marks. An exported kernel has no host, so it makes every check itself.

What has no bound, such as a loaded tile, gets no mark. `offsets.py` keeps the accesses that use it contiguous, and is
the one place that relies on something being undefined.

Read `magnitudes.py` for the bounds, `assumptions.py` for what is checked, and `marking.py` for the rewrite.
"""
