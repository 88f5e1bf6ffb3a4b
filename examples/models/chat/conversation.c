#include "conversation.h"

#include "board.h"
#include "console.h"
#include "decoder.h"
#include "sampler.h"
#include "settings.h"

/* chat_template.py has split the model's chat template into fixed parts. With SmolLM2's, a turn is made of these:
 *
 *     opening_tokens   <|im_start|>system\n...<|im_end|>\n<|im_start|>    or next_turn_tokens   <|im_end|>\n<|im_start|>
 *     opening_text     user\n                                             or next_turn_text     user\n
 *     the user's line
 *     closing_text     (empty)
 *     closing_tokens   <|im_end|>\n<|im_start|>assistant\n
 *
 * The text next to the line is tokenised along with it, because a token may span the two, as "\n " does.
 */
extern const int32_t opening_tokens[], opening_tokens_end[];
extern const int32_t next_turn_tokens[], next_turn_tokens_end[];
extern const int32_t closing_tokens[], closing_tokens_end[];
extern const uint8_t opening_text[], opening_text_end[];
extern const uint8_t next_turn_text[], next_turn_text_end[];
extern const uint8_t closing_text[], closing_text_end[];

#define TOKENS(table) ((struct tokens){ table, table##_end - table })
#define TEXT(table) ((struct text){ table, table##_end - table })

static int32_t history[CONTEXT];
static int history_count;
static int cached_count; /* the key/value cache holds this many tokens from the start of `history` */

static _Alignas(64) char key_value_cache[DECODER_STATE_BYTES];
static _Alignas(64) char workspace[DECODER_WORKSPACE_BYTES];
static _Alignas(16) float logits[DECODER_COUNT_out_result];

static int least(int a, int b) { return a < b ? a : b; }

void conversation_open(void) { decoder_reset(key_value_cache); }

void conversation_reset(void)
{
    history_count = 0;
    /* Every conversation has the same opening, so the model need not read that again. */
    cached_count = least(cached_count, TOKENS(opening_tokens).count);
}

struct tokens conversation_history(void) { return (struct tokens){ history, history_count }; }

static void append(struct tokens tokens)
{
    for (int index = 0; index < tokens.count; index++)
        history[history_count++] = tokens.ids[index];
}

/* Returns the tokens of the line, with the template's text before and after it. */
static struct tokens tokenise_in_template(struct text before, struct text line)
{
    static uint8_t joined[MOST_TEXT_BYTES];
    const struct text parts[] = { before, line, TEXT(closing_text) };
    int length = 0;
    for (unsigned part = 0; part < sizeof parts / sizeof *parts; part++)
        for (int index = 0; index < parts[part].length; index++)
            joined[length++] = parts[part].bytes[index];
    return tokenise((struct text){ joined, length });
}

/* Returns whether a turn leaves room for one token of the answer, when this many tokens come before its text. */
static bool fits(int tokens_before, struct tokens message)
{
    return tokens_before + message.count + TOKENS(closing_tokens).count < CONTEXT;
}

enum turn conversation_add_turn(struct text line)
{
    bool is_first = history_count == 0;
    struct tokens before = is_first ? TOKENS(opening_tokens) : TOKENS(next_turn_tokens);
    struct tokens message = tokenise_in_template(is_first ? TEXT(opening_text) : TEXT(next_turn_text), line);
    if (!fits(history_count + before.count, message)) {
        struct tokens as_first = tokenise_in_template(TEXT(opening_text), line);
        return fits(TOKENS(opening_tokens).count, as_first) ? TURN_DOES_NOT_FIT : TURN_NEVER_FITS;
    }
    append(before);
    append(message);
    append(TOKENS(closing_tokens));
    return TURN_ADDED;
}

/* Gives the model the tokens that it has not yet seen, a chunk at a time. That leaves the next token's `logits`. */
static void run_model(void)
{
    static _Alignas(16) int64_t chunk[MOST_TOKENS_A_CALL];
    while (cached_count < history_count) {
        int count = least(history_count - cached_count, MOST_TOKENS_A_CALL);
        for (int index = 0; index < count; index++)
            chunk[index] = history[cached_count + index];
        int status = decoder_run(chunk, logits, count, cached_count, key_value_cache, workspace);
        if (status != DECODER_OK) {
            print(status == DECODER_WRONG_VLEN ? "[The model was built for another VLEN than this core's.]\n"
                                               : "[The model refused the size of its input.]\n");
            power_off(1);
        }
        cached_count += count;
    }
}

enum answer conversation_continue(struct text *piece)
{
    if (history_count == CONTEXT)
        return ANSWER_FILLED_CONTEXT;
    run_model();
    /* A model may have more logits than its tokeniser has tokens, to round their number up. */
    int32_t token = sample(logits, vocabulary_size());
    *piece = text_of_token(token);

    /* Any special token ends the answer. It is not kept, because the next turn starts with the template's own. */
    if (piece->length == 0)
        return ANSWER_IS_COMPLETE;
    history[history_count++] = token;
    return ANSWER_GOES_ON;
}
