"""The interpreter holds every value as a numpy array. A scalar is an array of rank 0."""

from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from tritonrv.compiler.ir.types import PTR, DType

Array = NDArray[Any]

# A pointer remembers the parameter that it derives from, so that an access that overruns into another buffer is
# still caught. As one record, the pair goes through views, selects and loops like any other element.
POINTER = np.dtype([("address", np.int64), ("origin", np.int64)])
NO_ORIGIN = -1

_NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "i1": np.dtype(np.bool_),
    "i8": np.dtype(np.int8),
    "i16": np.dtype(np.int16),
    "i32": np.dtype(np.int32),
    "i64": np.dtype(np.int64),
    "ptr": np.dtype(np.int64),
    "f16": np.dtype(np.float16),
    "f32": np.dtype(np.float32),
    "f64": np.dtype(np.float64),
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "f8e4m3fn": np.dtype(ml_dtypes.float8_e4m3fn),
    "f8e5m2": np.dtype(ml_dtypes.float8_e5m2),
    "f8e4m3fnuz": np.dtype(ml_dtypes.float8_e4m3fnuz),
    "f8e5m2fnuz": np.dtype(ml_dtypes.float8_e5m2fnuz),
}


def numpy_type(dtype: DType) -> np.dtype[Any]:
    """The numpy type of an element in memory. Integers and pointers are signed, and an i1 is a bool."""
    return _NUMPY_TYPES[dtype.name]


def pointers(address: Array, origin: Array | int = NO_ORIGIN) -> Array:
    result = np.empty(address.shape, POINTER)
    result["address"] = address
    result["origin"] = origin
    return result


def without_origin(array: Array) -> Array:
    """A pointer's address. Any other value is left as it is."""
    return array["address"] if array.dtype == POINTER else array


def from_number(number: float, dtype: DType) -> Array:
    array = np.array(float(number) if dtype.is_float else dtype.wrap(int(number))).astype(numpy_type(dtype))
    return pointers(array) if dtype is PTR else array


def bits(array: Array) -> Array:
    """The same bits as unsigned integers."""
    array = without_origin(array)
    return array.view(f"u{array.itemsize}")


def signed(array: Array) -> Array:
    """Reads integers as signed, so that a set i1 is -1."""
    return -array.astype(np.int8) if array.dtype == np.bool_ else without_origin(array)


def wrap(array: Array, dtype: DType) -> Array:
    """Converts integers of any width to `dtype`, keeping their low bits."""
    return (array & 1 if dtype.bits == 1 else array).astype(numpy_type(dtype), copy=False)
