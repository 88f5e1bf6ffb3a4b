"""From LLVM IR to something that runs: the compiler's calls, the harness, linking, and the cache."""
