/* A dense layer, a softmax in place and a histogram, each checked against plain C. */
#include "kernels.h"

enum { ROWS = 37, DEPTH = 45, WIDTH = 70, BINS = 50 };

#define LARGER(a, b) ((a) > (b) ? (a) : (b))
#define SCRATCH_BYTES \
    LARGER(LARGER(KERNELS_DENSE_SCRATCH_BYTES, KERNELS_SOFTMAX_SCRATCH_BYTES), KERNELS_HISTOGRAM_SCRATCH_BYTES)

_Static_assert(KERNELS_DENSE_STACK_BYTES < 60000 && KERNELS_SOFTMAX_STACK_BYTES < 60000, "link.ld has 64 KiB of stack");

static _Alignas(TRITONRV_SCRATCH_ALIGNMENT) char scratch[SCRATCH_BYTES + 1];
static _Alignas(16) float x[ROWS * DEPTH], weights[DEPTH * WIDTH], y[ROWS * WIDTH];
static double logits[ROWS * WIDTH];
static int32_t counts[BINS];

static void put(const char *text)
{
    while (*text)
        *(volatile char *)0x10000000 = *text++;
}

static int report(const char *name, int passed)
{
    put(name);
    put(passed ? ": right\n" : ": WRONG\n");
    return passed;
}

static void fill(float *values, int count)
{
    static uint32_t state = 1;
    for (int i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        values[i] = (float)(state >> 16) / 32768 - 1;
    }
}

static int near(double got, double wanted) { return __builtin_fabs(got - wanted) < 1e-5; }

static double exponential(double value)
{
    double result = 1 + value / (1 << 30);
    for (int i = 0; i < 30; i++)
        result *= result;
    return result;
}

static int dense_works(void)
{
    int right = kernels_dense(x, weights, y, ROWS, WIDTH, DEPTH, scratch) == TRITONRV_OK;
    for (int at = 0; at < ROWS * WIDTH; at++) {
        for (int k = 0; k < DEPTH; k++)
            logits[at] += (double)x[at / WIDTH * DEPTH + k] * weights[k * WIDTH + at % WIDTH];
        right &= near(y[at], logits[at]);
    }
    return right;
}

static int softmax_works(void)
{
    int right = kernels_softmax(y, y, ROWS, WIDTH, scratch) == TRITONRV_OK;
    for (int row = 0; row < ROWS * WIDTH; row += WIDTH) {
        double total = 0;
        for (int at = row; at < row + WIDTH; at++)
            total += exponential(logits[at]);
        for (int at = row; at < row + WIDTH; at++)
            right &= near(y[at], exponential(logits[at]) / total);
    }
    return right;
}

/* As a scheduler would run it: a few programs at a time, in any order. */
static int histogram_works(void)
{
    int right = 1, n = ROWS * WIDTH;
    for (int64_t last = kernels_histogram_programs(y, counts, n, BINS); last > 0; last -= 4)
        right &= kernels_histogram_range(y, counts, n, BINS, LARGER(last - 4, 0), last, scratch) == TRITONRV_OK;
    for (int at = 0; at < n; at++)
        counts[y[at] < 1 ? (int)(y[at] * BINS) : BINS - 1]--;
    for (int bin = 0; bin < BINS; bin++)
        right &= counts[bin] == 0;
    return right;
}

static int mistakes_are_refused(void)
{
    return kernels_softmax(y + 1, y, 1, WIDTH, scratch) == TRITONRV_BAD_ARGUMENT
        && kernels_softmax(y, y, -1, WIDTH, scratch) == TRITONRV_BAD_GRID
        && kernels_softmax_range(y, y, ROWS, WIDTH, 0, ROWS + 1, scratch) == TRITONRV_BAD_GRID;
}

int main(void)
{
    fill(x, ROWS * DEPTH);
    fill(weights, DEPTH * WIDTH);
    int passed = report("dense", dense_works());
    passed &= report("softmax", softmax_works());
    passed &= report("histogram", histogram_works());
    passed &= report("refusals", mistakes_are_refused());
    put(passed ? "PASS\n" : "FAIL\n");
    return !passed;
}
