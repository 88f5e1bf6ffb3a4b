"""The passes from tile IR to tile IR."""
