"""What we add to Triton's language, or mend in it. `generator.py` brings the other files into Triton's front end."""
