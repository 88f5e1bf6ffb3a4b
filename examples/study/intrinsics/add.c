/* The sum of two vectors, eight registers at a time. */
#include <riscv_vector.h>

void add(const _Float16 *a, const _Float16 *b, _Float16 *out, size_t size)
{
    for (size_t vl; size; size -= vl, a += vl, b += vl, out += vl) {
        vl = __riscv_vsetvl_e16m8(size);
        __riscv_vse16(out, __riscv_vfadd(__riscv_vle16_v_f16m8(a, vl), __riscv_vle16_v_f16m8(b, vl), vl), vl);
    }
}
