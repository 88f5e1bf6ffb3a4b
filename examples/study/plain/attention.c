/* Attention a query at a time, left to the vectoriser. */
#include "weights.h"

void attention(const _Float16 *restrict q, const _Float16 *restrict k, const _Float16 *restrict v,
               _Float16 *restrict out, long tokens, long width, float scale)
{
    float scores[tokens], weight[tokens], sums[width];
    for (long query = 0; query < tokens; query++, q += width, out += width) {
        for (long key = 0; key < tokens; key++) {
            float score = 0;
            for (long d = 0; d < width; d++)
                score += (float)q[d] * (float)k[key * width + d];
            scores[key] = score * scale;
        }
        float share = 1 / weights(scores, weight, tokens);
        for (long d = 0; d < width; d++)
            sums[d] = 0;
        for (long key = 0; key < tokens; key++)
            for (long d = 0; d < width; d++)
                sums[d] += weight[key] * (float)v[key * width + d];
        for (long d = 0; d < width; d++)
            out[d] = sums[d] * share;
    }
}
