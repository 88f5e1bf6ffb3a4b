"""Choosing a launch's constexprs: by `@triton.autotune`, or from the winners that `tritonrv tune` saved."""
