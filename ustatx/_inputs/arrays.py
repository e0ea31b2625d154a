"""Detection of the location, library and shape of a user's array."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ustatx._inputs.sources.base import HOST, Location
from ustatx._inputs.sources.device import DeviceLocation
from ustatx._utils.array_api import is_library_instance

_MAX_AXES = 64  # NumPy's limit


def get_array_location(data: Any) -> Location:
    """Return the location in which `data` is processed, which is HOST for any object that is not an array."""
    if isinstance(data, (np.ndarray, np.generic)) or not hasattr(data, "shape"):
        return HOST
    # These two classes differ if Dask's `array.query-planning` option is set.
    if is_library_instance(data, "dask.array", "Array") or is_library_instance(
        data, "dask.array.core", "Array"
    ):
        from ustatx._inputs.sources.dask import DaskLocation

        return DaskLocation()
    if is_library_instance(data, "scipy.sparse", "sparray") or is_library_instance(
        data, "scipy.sparse", "spmatrix"
    ):
        from ustatx._inputs.sources.sparse import SPARSE

        return SPARSE
    return DeviceLocation.from_array(data) if is_on_device(data) else HOST


def _get_first_array(data: Any) -> Any:
    """Return `data`, or its first leaf if it is a nested list, tuple or dictionary."""
    for _ in range(_MAX_AXES):  # a list can contain itself
        if not (isinstance(data, (list, tuple, Mapping)) and len(data)):
            break
        data = next(iter(data.values() if isinstance(data, Mapping) else data))
    return data


def get_array_library(data: Any) -> str | None:
    """Return "torch" or "jax" if `data` is an array of that library, or a container of such arrays."""
    if is_library_instance(array := _get_first_array(data), "torch", "Tensor"):
        return "torch"
    return "jax" if is_library_instance(array, "jax", "Array") else None


def is_bfloat16(data: Any) -> bool:
    """NumPy has no bfloat16, so the dtype of a validated array does not show this."""
    return "bfloat16" in str(getattr(_get_first_array(data), "dtype", ""))


def get_shape(data: Any) -> tuple[int, ...]:
    """Return the shape of an array, or that of a nested list as given by its first elements."""
    lengths: list[int] = []
    while type(data) in (list, tuple) and len(lengths) < _MAX_AXES:
        lengths.append(len(data))
        data = data[0] if data else None
    return (*lengths, *getattr(data, "shape", ()))


def is_on_device(array: Any) -> bool:
    """PyTorch and JAX arrays on the CPU share their memory with NumPy, so the compiled core reads them."""
    if is_library_instance(array, "torch", "Tensor"):
        return array.device.type != "cpu"
    if is_library_instance(array, "jax", "Array"):
        return any(device.platform != "cpu" for device in array.devices())
    has_array_api = hasattr(array, "__array_namespace__") and hasattr(array, "__dlpack__")
    return has_array_api or is_library_instance(array, "cupy", "ndarray")
