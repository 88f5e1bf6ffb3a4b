/* The hardware: a 16550 UART, and the way to stop. */
#pragma once

#include <stdint.h>

enum { NO_BYTE = -1 };

void uart_open(void);
void uart_send(uint8_t byte);

/* Returns the next byte that has arrived, or NO_BYTE. It does not wait. */
int uart_receive(void);

/* Makes a simulator exit with this status. A real board halts. */
_Noreturn void power_off(int status);
