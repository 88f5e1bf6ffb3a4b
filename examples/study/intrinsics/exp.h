/* e^x for x <= 0, at any LMUL. No multiply-add takes a scalar addend, so the caller keeps three of the
 * polynomial's coefficients in registers. */
#pragma once
#include <riscv_vector.h>

#include "../exp_constants.h"

#define DEFINE_EXP(lmul)                                                                                              \
    static inline vfloat32##lmul##_t exp_##lmul(vfloat32##lmul##_t x, vfloat32##lmul##_t c1, vfloat32##lmul##_t c2,   \
                                                vfloat32##lmul##_t c3, size_t vl)                                     \
    {                                                                                                                 \
        /* Clamping the bits, and not the value, lets a NaN through. */                                               \
        unsigned lowest = __builtin_bit_cast(unsigned, LOWEST_POWER);                                                 \
        x = __riscv_vreinterpret_f32##lmul(__riscv_vminu(__riscv_vreinterpret_u32##lmul(x), lowest, vl));             \
        vfloat32##lmul##_t rounded = __riscv_vfadd(__riscv_vfmul(x, LOG2_E, vl), ROUNDER, vl);                        \
        vfloat32##lmul##_t n = __riscv_vfsub(rounded, ROUNDER, vl);                                                   \
        vfloat32##lmul##_t r = __riscv_vfnmsac(__riscv_vfnmsac(x, LN2_HIGH, n, vl), LN2_LOW, n, vl);                  \
        vfloat32##lmul##_t power =                                                                                    \
            __riscv_vreinterpret_f32##lmul(__riscv_vsll(__riscv_vreinterpret_u32##lmul(rounded), 23, vl));            \
        vfloat32##lmul##_t p = __riscv_vfadd(__riscv_vfmul(r, C5, vl), C4, vl);                                       \
        p = __riscv_vfmadd(__riscv_vfmadd(__riscv_vfmadd(p, r, c3, vl), r, c2, vl), r, c1, vl);                       \
        return __riscv_vfmadd(p, __riscv_vfmul(r, power, vl), power, vl);                                             \
    }

DEFINE_EXP(m1)
DEFINE_EXP(m2)
DEFINE_EXP(m4)
