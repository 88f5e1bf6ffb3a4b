"""The back end and driver that Triton sees. Only this package touches Triton's internals.

Every `import triton` loads `compiler.py` and `driver.py`, so those two import the rest lazily.
`activation.py` lists everything that is changed in Triton while a device is open.
"""

# Triton imports this package while it loads. Let it start first, or the import is circular.
import triton  # noqa: F401
