/* Layer normalisation in three passes over each row. The variance is taken about the mean, as in the kernel: the
 * mean of the squares less the square of the mean would save a pass, but cancels. */
#include "reductions.h"

static inline float squares_about(float mean, const float *x, size_t size)
{
    size_t vl = __riscv_vsetvlmax_e32m8();
    vfloat32m8_t squares = __riscv_vfmv_v_f_f32m8(OPAQUE(float, 0), vl);
    for (; size; size -= vl, x += vl) {
        vl = __riscv_vsetvl_e32m8(size);
        vfloat32m8_t centred = __riscv_vfsub(__riscv_vle32_v_f32m8(x, vl), mean, vl);
        squares = __riscv_vfmacc_tu(squares, centred, centred, vl);
    }
    return sum_m8(squares);
}

void layernorm(const float *x, const float *gain, const float *shift, float *out, size_t rows, size_t columns,
               float epsilon)
{
    float share = 1.0f / columns;
    for (; rows; rows--, x += columns, out += columns) {
        float mean = sum_of(x, columns) * share;
        float scale = 1 / __builtin_sqrtf(squares_about(mean, x, columns) * share + epsilon);
        for (size_t at = 0, vl; at < columns; at += vl) {
            vl = __riscv_vsetvl_e32m8(columns - at);
            vfloat32m8_t normal = __riscv_vfmul(__riscv_vfsub(__riscv_vle32_v_f32m8(x + at, vl), mean, vl), scale, vl);
            vfloat32m8_t gains = __riscv_vle32_v_f32m8(gain + at, vl), shifts = __riscv_vle32_v_f32m8(shift + at, vl);
            __riscv_vse32(out + at, __riscv_vfmadd(normal, gains, shifts, vl), vl);
        }
    }
}
