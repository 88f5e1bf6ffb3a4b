"""The compiler: from Triton's TTIR to LLVM IR. Start at `pipeline.py`, which lists its stages."""
