"""The math functions, each written in primitive ops. `../expansion.py` lists them, and docs/math.md gives their errors.

Most follow one plan: reduce the argument to a small range, evaluate a polynomial there, and undo the reduction.
`scripts/make_coefficients.py` fits the polynomials and says what each one approximates, so the ranges and offsets in
these files must agree with that script. A function takes f32 or f64, unless it says otherwise.
"""
