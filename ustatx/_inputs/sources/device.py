"""Arrays on a device. They stay there: only sums and a few sampled rows are copied to the host."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ustatx._inputs.sources.base import (
    HOST,
    ArraySource,
    Indices,
    Location,
    RowSource,
    validate_unconverted_array,
)
from ustatx._inputs.sources.conversion import to_contiguous_float
from ustatx._utils.array_api import copy_to_host, get_namespace, is_library_instance, to_float64
from ustatx._utils.indexing import Array, iterate_chunks

MAX_BLOCK_VALUES = 1 << 24
_FLOAT64_REMEDIES = {"torch": "pass {}.cpu()", "jax": "set jax_enable_x64, or pass numpy.asarray({})"}


@dataclasses.dataclass(frozen=True)
class DeviceLocation(Location):
    xp: Any
    device: Any

    @staticmethod
    def from_array(array: Any) -> DeviceLocation:
        if is_library_instance(array, "jax", "Array"):  # a sharded array is processed on its first device
            return _JaxLocation(get_namespace(array), min(array.devices(), key=lambda device: device.id))
        return DeviceLocation(get_namespace(array), array.device)

    @property
    def library_name(self) -> str:
        return self.xp.__name__.removeprefix("array_api_compat.").partition(".")[0]

    def __str__(self) -> str:
        return f"{self.library_name} arrays on {self.device}"

    def validate_array(self, name: str, data: Any) -> Any:
        if "float64" not in self.xp.__array_namespace_info__().dtypes(device=self.device):
            remedy = _FLOAT64_REMEDIES.get(self.library_name, "copy {} to a NumPy array").format(name)
            raise TypeError(f"{name} must be on a device that supports float64, got {self}; {remedy}")
        is_real = self.xp.isdtype(data.dtype, ("real floating", "integral", "bool"))
        return validate_unconverted_array(name, data.detach() if hasattr(data, "detach") else data, is_real)

    def reshape(self, array: Any, shape: tuple[int, ...]) -> Any:
        return self.xp.reshape(array, shape)

    def create_source(self, arrays: Sequence[Any]) -> RowSource:
        """Concatenate the arrays into a private copy, which the caller's later edits cannot change."""
        xp, blocks = self.xp, [block for array in arrays for block in self._get_device_blocks(array)]
        dtype = xp.float32 if all(block.dtype == xp.float32 for block in blocks) else xp.float64
        return DeviceSource(xp.concat([xp.astype(block, dtype, copy=False) for block in blocks]), self)

    def _get_device_blocks(self, array: Any) -> Iterable[Any]:
        """Return an array as matrices on the device. A NumPy, Zarr or HDF5 array is copied one block at a time."""
        from array_api_compat import is_array_api_obj

        if isinstance(array, np.ndarray) or not is_array_api_obj(array):
            return ArraySource(array).map_row_blocks(self.copy_from_host)
        return [self.reshape(array, (array.shape[0], -1))]

    def copy_from_host(self, block: Array) -> Any:
        return self.xp.asarray(np.array(block, order="C"), device=self.device)

    def apply_function(self, function: Callable[..., Any], blocks: Sequence[Any]) -> Any:
        return function(*blocks)


class _JaxLocation(DeviceLocation):
    def validate_array(self, name: str, data: Any) -> Any:
        """Gather the shards on one device, since a block's shape need not be divisible by the shard count."""
        import jax

        return super().validate_array(
            name, jax.device_put(data, jax.sharding.SingleDeviceSharding(self.device))
        )


class DeviceSource(RowSource):
    location: DeviceLocation

    def __init__(self, array: Any, location: DeviceLocation) -> None:
        self.array, self.location, (self.row_count, self.column_count) = array, location, array.shape

    def read_rows(self, indices: Indices, destination: Location = HOST) -> Any:
        if isinstance(indices, slice):
            block = self.array[indices, :]
        else:
            device_indices = self.location.copy_from_host(indices.astype(np.int64))
            block = self.location.xp.take(self.array, device_indices, axis=0)
        return to_contiguous_float(copy_to_host(block)) if destination is HOST else block

    def map_row_blocks(self, function: Callable[[Any], Any]) -> list[Any]:
        chunks = iterate_chunks(self.row_count, self.column_count, MAX_BLOCK_VALUES)
        return [function(self.array[rows, :]) for rows in chunks]

    def map_column_blocks(self, function: Callable[[Any], Any], workers: int = 1) -> list[Any]:
        chunks = iterate_chunks(self.column_count, self.row_count, MAX_BLOCK_VALUES)
        return [function(to_float64(self.array[:, columns]).T) for columns in chunks]

    def select_columns(self, columns: slice) -> RowSource:
        return DeviceSource(self.array[:, columns], self.location)

    def transform_rows(self, function: Callable[[Any], Any]) -> Any:
        return function(self.array)
