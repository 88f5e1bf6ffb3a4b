/* Text is a run of bytes with a length. It is meant to be UTF-8, but any bytes are safe. */
#pragma once

#include <stdint.h>

struct text {
    const uint8_t *bytes;
    int length;
};

enum { REPLACEMENT_CHARACTER = 0xfffd, MOST_BYTES_A_CHARACTER = 4 };

/* Removes the first character from a text that is not empty, and returns its code point.
 *
 * Where the bytes are not UTF-8, it removes as many as could have begun a character, and at least one, and returns
 * REPLACEMENT_CHARACTER. Unicode recommends that, and Python's `errors="replace"` does the same.
 */
uint32_t take_character(struct text *text);

/* Writes a code point in UTF-8, and returns the number of bytes. */
int encode_character(uint32_t code_point, uint8_t bytes[MOST_BYTES_A_CHARACTER]);
