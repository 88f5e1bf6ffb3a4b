/* Softmax in three passes over each row: the largest value, the powers and their sum, and the scaling. */
#include "exp.h"
#include "reductions.h"

static inline float store_powers(const float *x, float *out, size_t size, float largest)
{
    size_t vl = __riscv_vsetvlmax_e32m4();
    vfloat32m4_t c1 = __riscv_vfmv_v_f_f32m4(OPAQUE(float, C1), vl);
    vfloat32m4_t c2 = __riscv_vfmv_v_f_f32m4(OPAQUE(float, C2), vl);
    vfloat32m4_t c3 = __riscv_vfmv_v_f_f32m4(OPAQUE(float, C3), vl);
    vfloat32m4_t sums = __riscv_vfmv_v_f_f32m4(OPAQUE(float, 0), vl);
    for (; size; size -= vl, x += vl, out += vl) {
        vl = __riscv_vsetvl_e32m4(size);
        vfloat32m4_t powers = exp_m4(__riscv_vfsub(__riscv_vle32_v_f32m4(x, vl), largest, vl), c1, c2, c3, vl);
        __riscv_vse32(out, powers, vl);
        sums = __riscv_vfadd_tu(sums, sums, powers, vl);
    }
    return sum_m4(sums);
}

void softmax(const float *x, float *out, size_t rows, size_t columns)
{
    for (; rows; rows--, x += columns) {
        float scale = 1 / store_powers(x, out, columns, largest_of(x, columns));
        for (size_t left = columns, vl; left; left -= vl, out += vl) {
            vl = __riscv_vsetvl_e32m8(left);
            __riscv_vse32(out, __riscv_vfmul(__riscv_vle32_v_f32m8(out, vl), scale, vl), vl);
        }
    }
}
