"""Helpers for code that runs on both NumPy arrays and arrays on a device."""

import sys
from typing import Any

import numpy as np


def is_library_instance(value: Any, module_name: str, class_name: str) -> bool:
    """Call isinstance without importing the module. If it is not imported, its class has no instances."""
    return isinstance(value, getattr(sys.modules.get(module_name), class_name, ()))


def detach_tensor(value: Any) -> Any:
    """Return a PyTorch tensor as a NumPy array, with bfloat16 as float32, and any other value unchanged."""
    if not is_library_instance(value, "torch", "Tensor"):
        return value
    return (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)


def get_namespace(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return np
    from array_api_compat import array_namespace

    return array_namespace(array)


def copy_to_device_of(array: Any, values: Any) -> Any:
    """Copy the NumPy array `values` to the device of `array`."""
    if isinstance(array, np.ndarray):
        return values
    from array_api_compat import device

    return get_namespace(array).asarray(np.array(values, order="C"), device=device(array))


def copy_to_host(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        return array
    from array_api_compat import is_cupy_array, is_jax_array, is_torch_array

    if is_torch_array(array):
        return array.cpu().numpy()
    if is_cupy_array(array):
        return array.get()
    if is_jax_array(array):
        return np.asarray(array)
    xp = get_namespace(array)
    # NumPy 2.0's from_dlpack accepts only a writable array, which a copy is.
    return np.from_dlpack(xp.asarray(array, device=xp.__array_namespace_info__().default_device(), copy=True))


def to_float64(array: Any) -> Any:
    xp = get_namespace(array)
    return xp.astype(array, xp.float64, copy=False) if xp is not np else array.astype(np.float64, copy=False)


def to_aligned(array: Any) -> Any:
    """Copy an unaligned array, such as one deserialized from a network message, which the core cannot read."""
    return array if array is None or array.flags.aligned else array.copy()
