#include "console.h"

#include "board.h"

enum { CONTROL_D = 4, ESCAPE = 0x1b, DELETE = 0x7f };

static int lookahead = NO_BYTE; /* a byte that has been taken from the UART, but not yet used */

static void print_byte(uint8_t byte)
{
    if (byte == '\n')
        uart_send('\r');
    uart_send(byte);
}

void print(const char *string)
{
    while (*string)
        print_byte(*string++);
}

void print_text(struct text text)
{
    for (int index = 0; index < text.length; index++)
        print_byte(text.bytes[index]);
}

void print_number(uint64_t number, unsigned base)
{
    if (number >= base)
        print_number(number / base, base);
    print_byte("0123456789abcdef"[number % base]);
}

/* Moves a byte from the UART to `lookahead`, if there is one and there is room. The LF of a CRLF is left out. */
static void poll(void)
{
    static uint8_t previous;
    int byte = lookahead == NO_BYTE ? uart_receive() : NO_BYTE;
    if (byte == NO_BYTE)
        return;
    if (!(previous == '\r' && byte == '\n'))
        lookahead = byte;
    previous = byte;
}

static uint8_t peek_byte(void)
{
    while (lookahead == NO_BYTE)
        poll();
    return lookahead;
}

static uint8_t read_byte(void)
{
    uint8_t byte = peek_byte();
    lookahead = NO_BYTE;
    return byte;
}

bool escape_is_pressed(void)
{
    poll();
    return lookahead == ESCAPE;
}

/* After ESCAPE, a key such as an arrow sends `[`, then any parameters, and then a final byte from `@` to `~`. */
static void skip_escape_sequence(void)
{
    if (peek_byte() != '[')
        return;
    read_byte();
    while (peek_byte() >= ' ' && peek_byte() < '@')
        read_byte();
    if (peek_byte() >= '@' && peek_byte() <= '~')
        read_byte();
}

static int start_of_last_character(struct text text)
{
    int start = 0;
    for (struct text rest = text; rest.length > 0; take_character(&rest))
        start = text.length - rest.length;
    return start;
}

enum input read_line(struct text *line)
{
    static uint8_t buffer[LINE_BYTES];
    bool is_too_long = false;
    *line = (struct text){ buffer, 0 };

    for (;;) {
        uint8_t byte = read_byte();
        if (byte == CONTROL_D) {
            print("\n");
            return INPUT_ENDED;
        } else if (byte == '\r' || byte == '\n') {
            print("\n");
            return is_too_long ? INPUT_TOO_LONG : INPUT_LINE;
        } else if (byte == ESCAPE) {
            skip_escape_sequence();
        } else if (byte == '\b' || byte == DELETE) {
            if (line->length > 0 && !is_too_long) {
                line->length = start_of_last_character(*line);
                print("\b \b");
            }
        } else if (byte >= ' ' || byte == '\t') {
            if (line->length == LINE_BYTES) {
                is_too_long = true;
            } else {
                buffer[line->length++] = byte;
                print_byte(byte);
            }
        }
    }
}
