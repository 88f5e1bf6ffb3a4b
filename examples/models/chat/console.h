/* Printing, and reading a line. There is no operating system to echo and edit the line, so this does it. */
#pragma once

#include <stdbool.h>

#include "text.h"

enum { LINE_BYTES = 4096 };

enum input { INPUT_LINE, INPUT_TOO_LONG, INPUT_ENDED };

void print(const char *string);
void print_text(struct text text);
void print_number(uint64_t number, unsigned base);

/* Reads up to CR, LF or CRLF. If the result is INPUT_LINE, then `line` holds the text until the next call.
 *
 * Backspace erases a character, and Ctrl-D ends the input. Other control characters but tab are ignored, as are the
 * escape sequences of keys such as the arrows. A line of over LINE_BYTES is read to its end, and then dropped.
 */
enum input read_line(struct text *line);

/* Returns whether the next key is Escape. It does not wait, and leaves that key for `read_line`. */
bool escape_is_pressed(void);
