/* Calls a model with state at several sizes, twice over, and gives 0 if every result is torch's.
 * The test writes calls.h. With several harts, this also shows all that the hook has to do.
 */
#include "calls.h"
#include "net.h"

enum { INPUT_WIDTH = 6, RESULT_WIDTH = 10 };

static _Alignas(64) char state[NET_STATE_BYTES], workspace[NET_WORKSPACE_BYTES];
static _Alignas(16) float x[NET_COUNT_in_x], result[NET_COUNT_out_result];
static _Alignas(16) int64_t places[NET_COUNT_in_y];

/* start.S gives each hart a stack that is just as large as the header asks, beside our own frames. */
_Alignas(16) char stacks[NET_HARTS][NET_STACK_BYTES / 16 * 16 + 512];
const unsigned long stack_bytes = sizeof stacks[0];

#if NET_HARTS > 1
static void (*shared_work)(void *job, int hart);
static void *shared_job;
static _Atomic int launches, finished;

void net_on_each_hart(void (*work)(void *job, int hart), void *job)
{
    shared_work = work, shared_job = job;
    finished = 0;
    launches++;
    work(job, 0);
    while (finished < NET_HARTS - 1) {}
}

static void serve(int hart)
{
    for (int done = 0;; done++) {
        while (launches == done) {}
        shared_work(shared_job, hart);
        finished++;
    }
}
#endif

static int matches_torch(void)
{
    int done = 0;
    net_reset(state);
    for (unsigned call = 0; call < sizeof lengths / sizeof *lengths; done += lengths[call++]) {
        int length = lengths[call];
        for (unsigned long at = 0; at < sizeof workspace; at++)
            ((volatile char *)workspace)[at] = 0x7f;
        for (int at = 0; at < length * INPUT_WIDTH; at++)
            x[at] = inputs[done * INPUT_WIDTH + at];
        for (int at = 0; at < length; at++)
            places[at] = done + at;

        int too_long = net_run(x, places, result, NET_MAX_x_size0 + 1, state, workspace);
        int too_short = net_run(x, places, result, 0, state, workspace);
        if (too_long != NET_BAD_SIZE || too_short != NET_BAD_SIZE)
            return 0;
        if (net_run(x, places, result, length, state, workspace) != NET_OK)
            return 0;
        for (int at = 0; at < length * RESULT_WIDTH; at++)
            if (!(__builtin_fabsf(result[at] - results[done * RESULT_WIDTH + at]) < 1e-4f))
                return 0;
    }
    return 1;
}

int hart_main(int hart)
{
#if NET_HARTS > 1
    if (hart > 0)
        serve(hart);
#endif
    return !(matches_torch() && matches_torch());
}
