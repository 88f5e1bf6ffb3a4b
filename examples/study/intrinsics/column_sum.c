/* Column sums of a matrix with at least one row. A strip's sums stay in registers for all the rows. */
#include <riscv_vector.h>

void column_sum(const _Float16 *x, _Float16 *out, size_t rows, size_t columns)
{
    for (size_t left = columns, vl; left; left -= vl, x += vl, out += vl) {
        vl = __riscv_vsetvl_e16m8(left);
        const _Float16 *at = x;
        vfloat16m8_t sums = __riscv_vle16_v_f16m8(at, vl);
#pragma clang loop unroll_count(8)
        for (size_t row = 1; row < rows; row++)
            sums = __riscv_vfadd(sums, __riscv_vle16_v_f16m8(at += columns, vl), vl);
        __riscv_vse16(out, sums, vl);
    }
}
