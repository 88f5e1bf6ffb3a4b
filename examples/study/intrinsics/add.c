/* The sum of two vectors, eight registers at a time. Whole strips need no `vsetvli`. */
#include <riscv_vector.h>

static inline void add_strip(const _Float16 *a, const _Float16 *b, _Float16 *out, size_t vl)
{
    __riscv_vse16(out, __riscv_vfadd(__riscv_vle16_v_f16m8(a, vl), __riscv_vle16_v_f16m8(b, vl), vl), vl);
}

void add(const _Float16 *a, const _Float16 *b, _Float16 *out, size_t size)
{
    size_t whole = __riscv_vsetvlmax_e16m8(), rest = size % whole;
    for (const _Float16 *end = a + size - rest; a != end; a += whole, b += whole, out += whole)
        add_strip(a, b, out, whole);
    if (rest)
        add_strip(a, b, out, rest);
}
