"""Measuring kernels against C, explaining their assembly, and tuning them."""
