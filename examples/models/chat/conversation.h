/* The conversation: its tokens so far, and the model that continues them. */
#pragma once

#include "text.h"
#include "tokeniser.h"

enum turn {
    TURN_ADDED,
    TURN_DOES_NOT_FIT, /* it would fit in a new conversation */
    TURN_NEVER_FITS,
};

enum answer { ANSWER_GOES_ON, ANSWER_IS_COMPLETE, ANSWER_FILLED_CONTEXT };

/* Call this once, before the others. */
void conversation_open(void);

void conversation_reset(void);
struct tokens conversation_history(void);

/* Adds a line of at most LINE_BYTES as the user's turn, if that leaves room for an answer. If not, nothing changes. */
enum turn conversation_add_turn(struct text line);

/* Has the model choose one more token of its answer. If the result is ANSWER_GOES_ON, `piece` is that token's text. */
enum answer conversation_continue(struct text *piece);
