/* Reads a line, and obeys it if it is a command or has the model answer it if not. Notices are in square brackets. */
#include "board.h"
#include "console.h"
#include "conversation.h"
#include "decoder.h"
#include "settings.h"
#include "tokeniser.h"

enum { OWN_STACK_BYTES = 16 << 10, STACK_ALIGNMENT = 16 };
static _Alignas(STACK_ALIGNMENT) char stack[(DECODER_STACK_BYTES + OWN_STACK_BYTES) & -STACK_ALIGNMENT];
char *const stack_top = stack + sizeof stack; /* for start.S */

static const char help[] = "[Type a line to get an answer. Escape stops an answer, and Ctrl-D powers off.]\n"
                           "[/reset starts a new conversation. /history shows its token ids, and /tokens TEXT a text's.]\n";

/* Prints a notice that has a number in the middle. */
static void notice(const char *before, int number, const char *after)
{
    print("[");
    print(before);
    print_number(number, 10);
    print(after);
    print("]\n");
}

static void print_tokens(struct tokens tokens)
{
    print("[tokens:");
    for (int index = 0; index < tokens.count; index++) {
        print(" ");
        print_number(tokens.ids[index], 10);
    }
    print("]\n");
}

static void say_context_is_full(void)
{
    notice("The context of ", CONTEXT, " tokens is full. Type /reset to start a new conversation.");
}

static void stream_answer(void)
{
    for (int count = 0; count < MAX_NEW_TOKENS; count++) {
        struct text piece;
        enum answer answer = conversation_continue(&piece);
        if (answer != ANSWER_GOES_ON) {
            print("\n");
            if (answer == ANSWER_FILLED_CONTEXT)
                say_context_is_full();
            return;
        }
        print_text(piece);
        if (escape_is_pressed()) {
            print("\n[Stopped.]\n");
            return;
        }
    }
    print("\n");
    notice("The answer was cut off after ", MAX_NEW_TOKENS, " tokens.");
}

static void take_turn(struct text line)
{
    switch (conversation_add_turn(line)) {
    case TURN_ADDED:
        stream_answer();
        break;
    case TURN_DOES_NOT_FIT:
        say_context_is_full();
        break;
    case TURN_NEVER_FITS:
        notice("That line is too long for the context of ", CONTEXT, " tokens, so it was dropped.");
        break;
    }
}

/* Returns whether the line's first word is the command. If so, `argument` is what follows it and one space. */
static bool is_command(struct text line, const char *command, struct text *argument)
{
    int length = 0;
    for (; command[length]; length++)
        if (length == line.length || line.bytes[length] != command[length])
            return false;
    if (length < line.length && line.bytes[length++] != ' ')
        return false;
    *argument = (struct text){ line.bytes + length, line.length - length };
    return true;
}

static void obey(struct text line)
{
    struct text argument;
    if (is_command(line, "/tokens", &argument)) {
        print_tokens(tokenise(argument));
    } else if (is_command(line, "/history", &argument)) {
        print_tokens(conversation_history());
    } else if (is_command(line, "/reset", &argument)) {
        conversation_reset();
        print("[This is a new conversation.]\n");
    } else if (is_command(line, "/help", &argument)) {
        print(help);
    } else if (line.length > 0) {
        take_turn(line);
    }
}

int main(void)
{
    uart_open();
    conversation_open();
#ifdef EMULATES
    print("[This program is for a simulator, and emulates " EMULATES ".]\n");
#endif
    print(help);
    for (;;) {
        struct text line;
        print("> ");
        switch (read_line(&line)) {
        case INPUT_LINE:
            obey(line);
            break;
        case INPUT_TOO_LONG:
            notice("That line is longer than ", LINE_BYTES, " bytes, so it was dropped.");
            break;
        case INPUT_ENDED:
            return 0;
        }
    }
}
