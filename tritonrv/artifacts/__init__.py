"""What `build` and `export` write, from launches that have been recorded or kernels that have been parsed.

objects.py    one kernel's object file and listings
standalone/   an ELF that makes one launch, and checks and times it
export/       a static library of kernels, for firmware
graph/        a graph of launches, its memory plan, and the C function that runs it
whole/        all the launches of a script, as one ELF or one C function

Nothing here runs a user's script or knows of Triton. `workbench/building/` does that, and then calls this package.
"""
