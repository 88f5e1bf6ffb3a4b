"""What a whole program needs to know of the script and the torch modules that it is recorded from."""
