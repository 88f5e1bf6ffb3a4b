"""Operator libraries from PyPI, run on RISC-V and compared with torch on the CPU."""
