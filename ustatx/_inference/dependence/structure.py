"""Describes the dependence between rows: blocks of a series, clusters and chains."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from ustatx._inputs.sources.conversion import is_null
from ustatx._utils.indexing import Array
from ustatx._utils.validation import validate_integer


@dataclasses.dataclass(frozen=True, eq=False)
class Dependence:
    """The dependence between the rows of each sample. Without `block_length` or `groups`, they are independent."""

    sizes: tuple[int, ...]
    block_length: int | None = None
    groups: Sequence[Array] | None = None  # for each sample, each row's zero-based cluster index
    chains: int = 1  # the number of independent series, which have equal lengths
    is_interleaved: bool = False  # whether the chains are interleaved rather than concatenated

    @classmethod
    def from_options(
        cls, sizes: Sequence[int], block_length: Any, groups: Any, chains: int = 1
    ) -> Dependence:
        if block_length is not None and groups is not None:
            raise ValueError(
                f"pass block_length or groups, not both; got groups and block_length={block_length!r}"
            )
        if groups is not None:
            return cls(tuple(sizes), groups=_read_groups(groups, sizes))
        if block_length is not None and validate_integer("block_length", block_length) > min(sizes):
            raise ValueError(
                f"block_length must be at most the {min(sizes)} rows of the smallest sample, got {block_length}"
            )
        return cls(tuple(sizes), None if block_length in (None, 1) else int(block_length), None, chains)

    def __bool__(self) -> bool:
        return self.block_length is not None or self.groups is not None

    def get_clusters(self) -> Sequence[Array]:
        """Return each sample's cluster indices. An incomplete last block is a cluster, and no block spans chains."""
        if self.groups is not None:
            return self.groups
        block_length = self.block_length or 1
        return [
            chain * (draw.max() // block_length + 1) + draw // block_length
            for chain, draw in map(self.get_chain_indices, self.sizes)
        ]

    def get_times(self) -> Array:
        """Return each pooled row's time index. The gaps between chains and between samples exceed every lag."""
        stride, indices = 2 * max(self.sizes), map(self.get_chain_indices, self.sizes)
        return np.concatenate(
            [draw + stride * (chain + k * self.chains) for k, (chain, draw) in enumerate(indices)]
        )

    def get_chain_indices(self, size: int) -> tuple[Array, Array]:
        """Return the index of each row's chain, and the row's index within that chain."""
        if self.is_interleaved:
            return np.arange(size) % self.chains, np.arange(size) // self.chains
        return np.divmod(np.arange(size), size // self.chains)


def _read_groups(groups: Any, sizes: Sequence[int]) -> list[Array]:
    if isinstance(groups, tuple | list) and len(groups) == len(sizes) and np.ndim(groups[0]) == 1:
        return [_encode_labels(labels, size) for labels, size in zip(groups, sizes, strict=True)]
    pooled_codes = np.split(_encode_labels(groups, sum(sizes)), np.cumsum(sizes[:-1]))
    sample_codes = [_encode_labels(codes, len(codes)) for codes in pooled_codes]
    if sum(codes.max() + 1 for codes in sample_codes) > max(codes.max() for codes in pooled_codes) + 1:
        raise ValueError(
            "each label in groups must occur within one sample, got a label that occurs in two. If the samples "
            "reuse labels for unrelated groups, pass a tuple with one array for each sample"
        )
    return sample_codes


def _encode_labels(labels: Any, size: int) -> Array:
    """Number the labels in order of first appearance, so that no result depends on their values or type."""
    array = np.asarray(labels)
    if array.shape != (size,):
        raise ValueError(f"groups must have one label for each of {size} rows, got shape {array.shape}")
    values = array.tolist()
    codes = {label: code for code, label in enumerate(dict.fromkeys(values))}
    for label in codes:
        if is_null(label) or label != label:
            raise ValueError(f"groups must have no missing labels, got {label!r}")
    return np.fromiter(map(codes.__getitem__, values), np.intp, size)
