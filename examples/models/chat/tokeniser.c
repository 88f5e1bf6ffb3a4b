/* Tokenising has two steps. The pre-tokeniser cuts the text into words, so that "I'm  42!" may become "I", "'m", "  ",
 * "4", "2" and "!". Then byte-pair encoding (BPE) takes each word by itself. It starts with a token for each byte, and
 * merges neighbouring tokens for as long as it knows a pair.
 */
#include "tokeniser.h"

/* The tables, which tokeniser_tables.py writes. */

/* A character's class is a set of these bits. The first three are the regular expression's \p{L}, \p{N} and \s.
 * ISOLATED marks the digits, if the tokeniser has the pre-tokeniser `Digits`, which makes each a word by itself. */
enum { LETTER = 1, NUMBER = 2, SPACE = 4, ISOLATED = 8 };

/* The ranges are in order, and the first starts at 0. Each lasts until the next one starts. */
extern const struct character_range {
    uint32_t start, class;
} character_ranges[], character_ranges_end[];

/* The token for each byte. A vocabulary may lack some, and Hugging Face's tokeniser leaves those bytes out. */
enum { NO_TOKEN = -1 };
extern const int32_t byte_tokens[256];

/* The merges are sorted by `left` and then by `right`. Those of lower rank are made first. */
extern const struct merge {
    int32_t left, right, rank, merged;
} merges[], merges_end[];

/* A token's bytes lie in `token_bytes`, from its offset up to the next token's. */
extern const int32_t token_offsets[], token_offsets_end[];
extern const uint8_t token_bytes[];

int vocabulary_size(void) { return token_offsets_end - token_offsets - 1; }

struct text text_of_token(int32_t token)
{
    int start = token_offsets[token], end = token_offsets[token + 1];
    return (struct text){ token_bytes + start, end - start };
}

/* The pre-tokeniser. */

struct character {
    uint32_t code_point, class;
};

static uint32_t class_of(uint32_t code_point)
{
    int low = 0, high = character_ranges_end - character_ranges;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        if (character_ranges[middle].start <= code_point)
            low = middle;
        else
            high = middle;
    }
    return character_ranges[low].class;
}

/* Returns the length of the English contraction that starts the text, or 0 if there is none. */
static int contraction_length(const struct character *text, int count)
{
    static const char contractions[][4] = { "'s", "'t", "'re", "'ve", "'m", "'ll", "'d" };
    for (unsigned index = 0; index < sizeof contractions / sizeof *contractions; index++) {
        const char *contraction = contractions[index];
        int length = 0;
        while (contraction[length] && length < count && text[length].code_point == (uint8_t)contraction[length])
            length++;
        if (!contraction[length])
            return length;
    }
    return 0;
}

/* Returns the length of the word that starts the text. The pre-tokeniser `ByteLevel` finds it with GPT-2's expression:
 *
 *     's|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+
 *
 * `Digits` has cut the text before that, so to the expression an isolated character looks like the end of the text.
 */
static int word_length(const struct character *text, int count)
{
    if (text[0].class & ISOLATED)
        return 1;
    int length = contraction_length(text, count);
    if (length > 0)
        return length;

    /* Any other word is a run of characters of one class, perhaps after a space. */
    bool has_leading_space = text[0].code_point == ' ' && count > 1 && !(text[1].class & ISOLATED);
    length = has_leading_space ? 1 : 0;
    uint32_t class = text[length].class;
    while (length < count && text[length].class == class)
        length++;

    /* A run of white space leaves its last character for the next word, unless that is all that it has. */
    bool has_next_word = length < count && !(text[length].class & ISOLATED);
    return class == SPACE && has_next_word && length > 1 ? length - 1 : length;
}

/* Byte-pair encoding. */

static const struct merge no_merge = { .rank = INT32_MAX };

static const struct merge *find_merge(int32_t left, int32_t right)
{
    const struct merge *low = merges, *high = merges_end;
    while (low < high) {
        const struct merge *middle = low + (high - low) / 2;
        if (middle->left == left && middle->right == right)
            return middle;
        if (middle->left < left || (middle->left == left && middle->right < right))
            low = middle + 1;
        else
            high = middle;
    }
    return &no_merge;
}

/* Merges the pair of lowest rank, and the leftmost of equals, until none is left. Returns how many tokens remain. */
static int merge_tokens(int32_t *tokens, int count)
{
    /* Each token's merge with the one after it. A merge changes only two of these, so the rest are not sought again. */
    static const struct merge *pairs[MOST_TEXT_TOKENS];
    for (int index = 0; index + 1 < count; index++)
        pairs[index] = find_merge(tokens[index], tokens[index + 1]);

    while (count > 1) {
        int best = 0;
        for (int index = 1; index + 1 < count; index++)
            if (pairs[index]->rank < pairs[best]->rank)
                best = index;
        if (pairs[best] == &no_merge)
            break;

        tokens[best] = pairs[best]->merged;
        count--;
        for (int index = best + 1; index < count; index++) {
            tokens[index] = tokens[index + 1];
            pairs[index] = pairs[index + 1];
        }
        if (best > 0)
            pairs[best - 1] = find_merge(tokens[best - 1], tokens[best]);
        if (best + 1 < count)
            pairs[best] = find_merge(tokens[best], tokens[best + 1]);
    }
    return count;
}

/* Writes a word's tokens, and returns how many there are. */
static int tokenise_word(const struct character *word, int length, int32_t *tokens)
{
    int count = 0;
    for (const struct character *character = word; character < word + length; character++) {
        uint8_t bytes[MOST_BYTES_A_CHARACTER];
        int byte_count = encode_character(character->code_point, bytes);
        for (int index = 0; index < byte_count; index++)
            if (byte_tokens[bytes[index]] != NO_TOKEN)
                tokens[count++] = byte_tokens[bytes[index]];
    }
    return merge_tokens(tokens, count);
}

struct tokens tokenise(struct text text)
{
    static struct character characters[MOST_TEXT_BYTES];
    int character_count = 0;
    while (text.length > 0) {
        uint32_t code_point = take_character(&text);
        characters[character_count++] = (struct character){ code_point, class_of(code_point) };
    }

    static int32_t ids[MOST_TEXT_TOKENS];
    int token_count = 0;
    for (int start = 0; start < character_count;) {
        int length = word_length(characters + start, character_count - start);
        token_count += tokenise_word(characters + start, length, ids + token_count);
        start += length;
    }
    return (struct tokens){ ids, token_count };
}
