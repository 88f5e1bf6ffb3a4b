/* The heart of a softmax, with an exp that the vectoriser can see through. */
#include "../exp_constants.h"

static inline float exp_of_negative(float x)
{
    x = __builtin_fmaxf(x, LOWEST_POWER);
    unsigned rounded = __builtin_bit_cast(unsigned, x * LOG2_E + ROUNDER);
    float n = (int)(rounded - __builtin_bit_cast(unsigned, ROUNDER));
    float r = x - n * LN2_HIGH - n * LN2_LOW;
    return __builtin_bit_cast(float, rounded << 23) * (1 + r * (C1 + r * (C2 + r * (C3 + r * (C4 + r * C5)))));
}

/* Stores e^(x - the largest x), and gives the sum of those. */
static inline float weights(const float *restrict x, float *restrict out, long size)
{
    float largest = x[0], sum = 0;
    for (long i = 0; i < size; i++)
        largest = __builtin_fmaxf(largest, x[i]);
    for (long i = 0; i < size; i++)
        sum += out[i] = exp_of_negative(x[i] - largest);
    return sum;
}
