/* A byte-level BPE tokeniser, which gives the same tokens as Hugging Face's does for the model's tokenizer.json. */
#pragma once

#include "console.h"
#include "settings.h"
#include "text.h"

enum {
    MOST_TEXT_BYTES = LINE_BYTES + TEMPLATE_TEXT_BYTES,
    /* At worst, each byte is invalid, and each of the three bytes of its replacement character is a token. */
    MOST_TEXT_TOKENS = 3 * MOST_TEXT_BYTES,
};

struct tokens {
    const int32_t *ids;
    int count;
};

/* Returns the tokens of a text of at most MOST_TEXT_BYTES, which stay valid until the next call.
 * It never gives a special token: one that is spelt out in the text, such as <|im_end|>, is ordinary text.
 */
struct tokens tokenise(struct text text);

/* Returns a token's bytes, which may begin or end in the middle of a character. A special token has none. */
struct text text_of_token(int32_t token);

int vocabulary_size(void);
