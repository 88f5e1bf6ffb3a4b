/* The product of two fp16 matrices, added up in fp32, with register tiles. */
#pragma once
#include <riscv_vector.h>

struct product {
    const _Float16 *a, *b;
    size_t m, n, k;      /* k is at least 1 */
    float *wide;         /* the result goes here, if this is set, */
    _Float16 *narrow;    /* and otherwise here, */
    const float *scales; /* with a factor for each row, if these are set */
};

#define PASTE3(a, b, c) a##b##c
#define JOIN3(a, b, c) PASTE3(a, b, c)
#define JOIN(a, b) JOIN3(a, b, )
/* C has no arrays of vectors, so the sums are named variables. */
#define EACH_ROW(DO) DO(0) DO(1) DO(2) DO(3) DO(4) DO(5) DO(6) DO(7) DO(8) DO(9) DO(10) DO(11)

#define WIDE m4
#define NARROW m2
#define ROWS 7
#include "strip.h"

#define WIDE m2
#define NARROW m1
#define ROWS 12
#include "strip.h"

#define WIDE m1
#define NARROW mf2
#define ROWS 12
#include "strip.h"

#define WIDE mf2
#define NARROW mf4
#define ROWS 12
#include "strip.h"

/* An instruction costs by its LMUL whatever its vl, so each strip takes the smallest group that holds it. */
static inline void multiply(const struct product *p)
{
    size_t lanes = __riscv_vsetvlmax_e32m1();
    for (size_t column = 0, vl; column < p->n; column += vl) {
        vl = p->n - column < 4 * lanes ? p->n - column : 4 * lanes;
        if (vl > 2 * lanes)
            strip_m4(p, column, vl);
        else if (vl > lanes)
            strip_m2(p, column, vl);
        else if (vl > lanes / 2)
            strip_m1(p, column, vl);
        else
            strip_mf2(p, column, vl);
    }
}
