#include "board.h"

#include <stdbool.h>

#include "settings.h"

#define UART(index) (*(volatile UART_REGISTER_TYPE *)(UART_ADDRESS + ((index) << UART_REGISTER_SHIFT)))

/* The UART's registers, and their bits. While DIVISOR_LATCH is set, the first two registers hold the divisor. */
enum { DATA = 0, DIVISOR_LOW = 0, DIVISOR_HIGH = 1, FIFO_CONTROL = 2, LINE_CONTROL = 3, LINE_STATUS = 5 };
enum { ENABLE_FIFOS = 1 };
enum { EIGHT_BITS = 3, DIVISOR_LATCH = 0x80 };
enum { HAS_BYTE = 1, CAN_SEND = 0x20, ALL_SENT = 0x40 };

/* These are in start.S. */
extern volatile uint64_t tohost;
_Noreturn void halt(void);

/* The wait is bounded, because a UART whose divisor is 0 never finishes sending. */
static void wait_until_all_sent(void)
{
    for (int tries = 0; tries < 100000 && !(UART(LINE_STATUS) & ALL_SENT); tries++)
        ;
}

static void set_baud_rate(void)
{
    wait_until_all_sent(); /* a DesignWare UART that is busy ignores writes to its line control */
    uint8_t line_control = UART(LINE_CONTROL);
    UART(LINE_CONTROL) = line_control | DIVISOR_LATCH;

    bool is_running = (uint8_t)UART(DIVISOR_LOW) || (uint8_t)UART(DIVISOR_HIGH);
    uint16_t divisor = UART_DIVISOR;
    if (!divisor && !is_running)
        divisor = UART_DEFAULT_DIVISOR;
    if (divisor) {
        UART(DIVISOR_LOW) = divisor % 256;
        UART(DIVISOR_HIGH) = divisor / 256;
        line_control = EIGHT_BITS;
    }
    UART(LINE_CONTROL) = line_control & ~DIVISOR_LATCH;
}

void uart_open(void)
{
    if (UART_DIVISOR != 0 || UART_DEFAULT_DIVISOR != 0)
        set_baud_rate();
    /* Turning the FIFOs on empties them, which would lose the first byte that is piped to QEMU. It has no need of them,
     * as it holds input back until there is room. */
    if (!BOARD_IS_QEMU)
        UART(FIFO_CONTROL) = ENABLE_FIFOS;
}

void uart_send(uint8_t byte)
{
    while (!(UART(LINE_STATUS) & CAN_SEND))
        ;
    UART(DATA) = byte;
}

int uart_receive(void) { return UART(LINE_STATUS) & HAS_BYTE ? (uint8_t)UART(DATA) : NO_BYTE; }

void power_off(int status)
{
    wait_until_all_sent();
    tohost = (uint64_t)status << 1 | 1; /* this makes spike exit */
#ifdef TEST_DEVICE
    enum { TEST_FAIL = 0x3333, TEST_PASS = 0x5555 }; /* a SiFive test device makes QEMU exit */
    *(volatile uint32_t *)TEST_DEVICE = status ? (uint32_t)status << 16 | TEST_FAIL : TEST_PASS;
#endif
    halt();
}
