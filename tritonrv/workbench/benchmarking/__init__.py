"""The `bench` command: Triton kernels measured beside C. `running.py` is where it starts."""
