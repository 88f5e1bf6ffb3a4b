#include "sampler.h"

#include "settings.h"

/* Returns a number from 0 up to but not including 1. The generator is Knuth's 64-bit linear congruential one, whose
 * high bits are the good ones. */
static double random_fraction(void)
{
    static uint64_t state = SEED;
    state = state * 6364136223846793005u + 1442695040888963407u;
    return (state >> 11) * 0x1p-53;
}

/* Returns exp(x), for an x that is not positive. A short Taylor series gives exp(x / 1024), which is then squared ten
 * times. The relative error is under 1e-6, and a result too small ever to be drawn is 0. */
static double exponential(double x)
{
    if (!(x > -40))
        return 0;
    double small = x / 1024;
    double result = 1 + small * (1 + small / 2 * (1 + small / 3 * (1 + small / 4)));
    for (int squarings = 0; squarings < 10; squarings++)
        result *= result;
    return result;
}

/* Writes the `wanted` tokens that have the largest logits, best first. Of equals, the lower token comes first. */
static void find_best(const float *logits, int count, int32_t *best, int wanted)
{
    int found = 0;
    for (int32_t token = 0; token < count; token++) {
        if (found < wanted)
            found++;
        else if (!(logits[token] > logits[best[wanted - 1]]))
            continue;
        /* The token takes the last place, and moves up past each that is worse. */
        int place = found - 1;
        for (; place > 0 && logits[token] > logits[best[place - 1]]; place--)
            best[place] = best[place - 1];
        best[place] = token;
    }
}

int32_t sample(const float *logits, int count)
{
    static int32_t best[TOP_K];
    static double weights[TOP_K];
    const double temperature = TEMPERATURE;

    int candidates = temperature == 0 ? 1 : TOP_K < count ? TOP_K : count;
    find_best(logits, count, best, candidates);
    if (candidates == 1)
        return best[0];

    double total = 0;
    for (int index = 0; index < candidates; index++) {
        weights[index] = exponential((logits[best[index]] - logits[best[0]]) / temperature);
        total += weights[index];
    }
    double remaining = random_fraction() * total;
    for (int index = 0; index < candidates; index++) {
        remaining -= weights[index];
        if (remaining < 0)
            return best[index];
    }
    return best[0]; /* only rounding can lead here */
}
