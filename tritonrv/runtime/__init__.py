"""Launching a kernel: the device, the arguments' memory, and what comes back."""
