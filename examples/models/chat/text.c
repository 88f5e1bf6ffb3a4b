#include "text.h"

/* Every byte of a character but the first is a continuation byte, 10xxxxxx, which holds six bits of the code point. */
enum { FIRST_CONTINUATION = 0x80, LAST_CONTINUATION = 0xbf, CONTINUATION_BITS = 6, CONTINUATION_MASK = 0x3f };

static uint8_t take_byte(struct text *text)
{
    text->length--;
    return *text->bytes++;
}

uint32_t take_character(struct text *text)
{
    uint8_t lead = take_byte(text);
    if (lead < 0x80)
        return lead;
    if (lead < 0xc2 || lead > 0xf4)
        return REPLACEMENT_CHARACTER;

    /* After four of the lead bytes, the second byte has a narrower range. That rules out encodings that are longer
     * than they need be, the surrogates, and code points above U+10FFFF. */
    uint8_t least = lead == 0xe0 ? 0xa0 : lead == 0xf0 ? 0x90 : FIRST_CONTINUATION;
    uint8_t most = lead == 0xed ? 0x9f : lead == 0xf4 ? 0x8f : LAST_CONTINUATION;

    int continuations = lead < 0xe0 ? 1 : lead < 0xf0 ? 2 : 3;
    uint32_t code_point = lead & (CONTINUATION_MASK >> continuations);
    for (; continuations > 0; continuations--) {
        if (text->length == 0 || text->bytes[0] < least || text->bytes[0] > most)
            return REPLACEMENT_CHARACTER;
        code_point = code_point << CONTINUATION_BITS | (take_byte(text) & CONTINUATION_MASK);
        least = FIRST_CONTINUATION;
        most = LAST_CONTINUATION;
    }
    return code_point;
}

int encode_character(uint32_t code_point, uint8_t bytes[MOST_BYTES_A_CHARACTER])
{
    static const uint8_t lead_marks[] = { 0x00, 0xc0, 0xe0, 0xf0 }; /* by the number of continuation bytes */
    int continuations = code_point < 0x80 ? 0 : code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
    for (int index = continuations; index > 0; index--) {
        bytes[index] = FIRST_CONTINUATION | (code_point & CONTINUATION_MASK);
        code_point >>= CONTINUATION_BITS;
    }
    bytes[0] = lead_marks[continuations] | code_point;
    return 1 + continuations;
}
