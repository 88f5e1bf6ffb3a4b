"""Decides where index arithmetic may be treated as arithmetic on mathematical integers, which never wrap.

Triton's integers wrap, and TTIR does not even say which of them are signed. The index analysis wants polynomials that
never wrap. One rule joins the two:

    The analysis looks into an op only if the op is marked `no_wrap`, or if constants alone show that it fits.
    Every other integer is opaque, and the code computes it just as the kernel wrote it.

This package makes the marks. `analysis/ranges/` bounds the magnitude of each op by the kernel's arguments, its grid and
the scalars that it loads. A mark is then the *assumption* that the bound fits the op's type, which something must
check. For `pid * 1024 + iota[1024]` the check is `1024 * programs + 1023 < 2**31`.

- A check that needs only the arguments and the grid is made by the host before the launch, so it costs the kernel
  nothing. If it fails, the kernel is compiled again without that mark.
- A check that needs a loaded scalar is made by the kernel, which then holds two versions of the code that follows:
  the marked one, and a fallback without those marks. An exported kernel has no host, so it makes every check itself.

What has no bound, such as a loaded tile, gets no mark. `splitting.py` keeps the accesses that use it contiguous, and
is the one place that relies on something being undefined.

The pass also makes every `for` count upwards without wrapping. Later stages rely on that, so it always runs.

    assumptions.py      which ops would gain by a mark, and what each assumes
    marking.py          the pass itself: it decides who checks what, and makes the marks
    checks.py           the scalar ops of one check
    launch_checks.py    the checks that the host makes
    versioning.py       the checks that the kernel makes, and their fallbacks
    splitting.py        offsets of which only a part has a bound
    loops.py            the loops whose counters might wrap
"""
