"""The whole tile IR.

**Elementwise** ops take operands that are scalars or have the result's shape, in any mix.

    add sub mul and or xor smin smax umin umax     integers wrap, unless marked {no_wrap}
    smulhi umulhi                                  the high half of the product
    sdiv udiv srem urem                            as on RISC-V: x / 0 is -1, x % 0 is x, and MIN / -1 is MIN
    shl lshr ashr                                  the amount is taken modulo the width
    fadd fsub fmul fdiv fsqrt fma                  IEEE, rounded to nearest even; `fma(a, b, c)` is a * b + c
    fneg fabs copysign                             touch the sign bit alone
    fmin fmax                                      skip a NaN, and order -0 before +0
    frec7 frsqrt7                                  RVV's estimates of 1 / x and 1 / sqrt(x); tiles only
    icmp {predicate}  fcmp {predicate}             give i1
    select(condition, a, b) {rare}                 `rare=True` promises that the condition seldom holds, so
                                                   what only `a` needs is computed behind a branch
    sext zext trunc sitofp uitofp fext bitcast     `bitcast` also goes between ptr and i64
    ftrunc {rounding}                              "rne", "rtz", or "rod" (to odd); fp8 saturates
    fptosi fptoui {rounding}                       "rtz", "rne", "rdn" or "rup"; to i32 or i64 only; they
                                                   saturate, and NaN gives the largest integer
    addptr(pointer, offset) {size}                 adds `size` bytes times the signed offset
    lookup(index) {table}                          reads a tuple of constants; the i32 index must be in range
    math {function}                                a function of `functions.py`, within its stated error
    map(operands...) {scalars -> scalars}          runs its region on each element; the region may hold `if`,
                                                   `for` and `while`, but touches no memory

**Values and shapes**

    const {value}                                  a scalar: an int as `DType.wrap` gives it, or a float that the
                                                   type holds exactly
    iota                                           i32[n]: 0, 1, ... n - 1
    program_id num_programs {axis}                 i32
    broadcast(x)                                   from a scalar, or from the same rank along axes of length 1
    reshape(x)                                     in row-major order; either side may be a scalar
    permute(x) {order}                             the result's axis k is axis order[k] of x
    slice(x) {axis, start, step}                   keeps the rank; the step may be negative
    concat(parts...) {axis}
    gather(x, indices) {axis}                      as numpy's take_along_axis; indices of under 32 bits are unsigned

**Memory.** The pointer has the access's shape; each other operand has it too, or is a scalar. A masked-off
element touches no memory, and a masked-off atomic gives zero. Atomics go one element at a time, in row-major order.

    load(pointer, mask, other) {volatile}
    store(pointer, value, mask)
    atomic_rmw(pointer, value, mask) {(old, value) -> new}       gives the old value
    atomic_cas(pointer, expected, value)                         compares bits; gives the old value
    fence                                                        orders this hart's accesses for the others

**Whole tiles**

    reduce(tiles...) {axis} {(a..., b...) -> c...}               associative and commutative; drops the axis
    scan(tiles...) {axis} {(earlier..., later...) -> c...}       associative; inclusive, from index 0 up
    dot(a, b, c)                                                 c + a @ b, of rank 2 or 3, in c's type; a and b
                                                                 may be narrower, and integers are signed
    histogram(x, mask)                                           i32[bins]; ignores values outside the bins
    print(values...) {prefix, hex, signed}                       `signed` has a bool for each value
    assert(condition) {message}

**Control**

    for(start, stop, step, inits...) {(i, carried...) -> carried...}      as Python's range, signed; step is not 0
    while(inits...) {carried... -> condition, passed...} {passed... -> carried...}      gives `passed`
    if(condition) {-> results...} {-> results...}
"""

from tritonrv.ir.nodes import Op

INTEGER_BINARY = frozenset({
    "add", "sub", "mul", "and", "or", "xor", "smin", "smax", "umin", "umax", "smulhi", "umulhi",
    "sdiv", "udiv", "srem", "urem", "shl", "lshr", "ashr",
})  # fmt: skip
FLOAT_ARITHMETIC = frozenset({
    "fadd", "fsub", "fmul", "fdiv", "fsqrt", "fma", "fneg", "fabs", "copysign", "fmin", "fmax", "frec7", "frsqrt7",
})  # fmt: skip
CASTS = frozenset({"sext", "zext", "trunc", "sitofp", "uitofp", "fext", "ftrunc", "fptosi", "fptoui", "bitcast"})
COMPARISONS = frozenset({"icmp", "fcmp"})
ELEMENTWISE = INTEGER_BINARY | FLOAT_ARITHMETIC | CASTS | COMPARISONS | {"select", "addptr", "lookup", "math", "map"}
VIEWS = frozenset({"broadcast", "reshape", "permute", "slice"})
ATOMICS = frozenset({"atomic_rmw", "atomic_cas"})
CONTROL = frozenset({"for", "while", "if"})
EFFECTS = ATOMICS | {"store", "fence", "print", "assert"}
TILE_OPS = ELEMENTWISE | VIEWS | CONTROL | EFFECTS | {
    "const", "iota", "program_id", "num_programs", "concat", "gather", "load", "reduce", "scan", "dot", "histogram",
}  # fmt: skip

COMMUTATIVE = frozenset({
    "add", "mul", "and", "or", "xor", "smin", "smax", "umin", "umax", "smulhi", "umulhi",
    "fadd", "fmul", "fmin", "fmax",
})  # fmt: skip
INTEGER_PREDICATES = ("eq", "ne", "slt", "sle", "sgt", "sge", "ult", "ule", "ugt", "uge")
FLOAT_PREDICATES = ("oeq", "olt", "ole", "ogt", "oge", "une")


def acts(op: Op) -> bool:
    """Whether the op itself must run even if nothing uses its results, as one without any must."""
    return op.name in EFFECTS or op.attrs.get("volatile", False) or not (op.results or op.regions)


def has_effects(op: Op) -> bool:
    return any(map(acts, op.walk()))
