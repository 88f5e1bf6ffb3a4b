/* Reductions in two stages: a vector of partial results, folded down to one register before the one slow
 * reduction instruction. */
#pragma once
#include <riscv_vector.h>

/* LLVM would splat a known value once, outside every loop, and then copy or spill that group. */
#define OPAQUE(type, value) ({ type hidden = value; __asm__ volatile("" : "+f"(hidden)); hidden; })

/* Combines the halves of a group with `op`, such as vfadd. */
#define HALVE(op, group, bits, half)                                                                                  \
    __riscv_##op(__riscv_vget_f##bits##half(group, 0), __riscv_vget_f##bits##half(group, 1),                          \
                 __riscv_vsetvlmax_e##bits##half())

/* Defines NAME_m1 to NAME_m8, for a whole group, and NAME_of, for memory. `neutral` changes no result. */
#define REDUCTION(name, type, bits, op, reduce, neutral)                                                              \
    static inline type name##_m1(vfloat##bits##m1_t group)                                                            \
    {                                                                                                                 \
        size_t vl = __riscv_vsetvlmax_e##bits##m1();                                                                  \
        return __riscv_vfmv_f(__riscv_##reduce(group, __riscv_vfmv_s_f_f##bits##m1(neutral, vl), vl));                \
    }                                                                                                                 \
    static inline type name##_m2(vfloat##bits##m2_t group) { return name##_m1(HALVE(op, group, bits, m1)); }          \
    static inline type name##_m4(vfloat##bits##m4_t group) { return name##_m2(HALVE(op, group, bits, m2)); }          \
    static inline type name##_m8(vfloat##bits##m8_t group) { return name##_m4(HALVE(op, group, bits, m4)); }          \
    static inline type name##_of(const type *x, size_t size)                                                          \
    {                                                                                                                 \
        size_t vl = __riscv_vsetvlmax_e##bits##m8();                                                                  \
        if (size < vl)                                                                                                \
            return name##_m8(                                                                                         \
                __riscv_vle##bits##_tu(__riscv_vfmv_v_f_f##bits##m8(OPAQUE(type, neutral), vl), x, size));            \
        vfloat##bits##m8_t partial = __riscv_vle##bits##_v_f##bits##m8(x, vl);                                        \
        for (x += vl, size -= vl; size; x += vl, size -= vl) {                                                        \
            vl = __riscv_vsetvl_e##bits##m8(size);                                                                    \
            partial = __riscv_##op##_tu(partial, partial, __riscv_vle##bits##_v_f##bits##m8(x, vl), vl);              \
        }                                                                                                             \
        return name##_m8(partial);                                                                                    \
    }

REDUCTION(half_sum, _Float16, 16, vfadd, vfredusum, 0)
REDUCTION(sum, float, 32, vfadd, vfredusum, 0)
REDUCTION(largest, float, 32, vfmax, vfredmax, -__builtin_inff())
