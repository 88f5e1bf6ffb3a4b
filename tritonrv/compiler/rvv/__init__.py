"""Loop IR to LLVM IR: instruction selection, register groups, and the text that the toolchain gets."""
