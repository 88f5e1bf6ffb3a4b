"""The intermediate representation. `ops.py` lists the whole tile IR."""
