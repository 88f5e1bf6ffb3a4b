"""Value ranges: bounds on the magnitude of integers, in terms of scalars that are known at run time."""
