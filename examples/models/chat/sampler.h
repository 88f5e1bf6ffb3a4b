/* Choosing the next token from the model's logits. */
#pragma once

#include <stdint.h>

/* At a TEMPERATURE of 0, returns the token with the largest logit. At any other, draws one of the TOP_K largest, each
 * with a probability in proportion to exp(logit / TEMPERATURE).
 */
int32_t sample(const float *logits, int count);
