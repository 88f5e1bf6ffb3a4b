/* The tables that build.py writes, one to a file. Each gets a symbol, and NAME_end just after it. */
    .macro table name
    .globl \name, \name\()_end
    .p2align 2
\name:
    .incbin "\name\().bin"
\name\()_end:
    .endm

    .section .tables, "a"

/* tokeniser.c describes these. */
    table character_ranges
    table byte_tokens
    table merges
    table token_offsets
    table token_bytes

/* conversation.c describes these. */
    table opening_tokens
    table opening_text
    table next_turn_tokens
    table next_turn_text
    table closing_text
    table closing_tokens
