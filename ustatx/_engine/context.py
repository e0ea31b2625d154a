"""The state that the operations of one call share."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable
from typing import Any

from ustatx._engine.backends.base import Backend
from ustatx._engine.backends.cpu import CPUBackend
from ustatx._engine.matrix_cache import MatrixCache
from ustatx._engine.options import ExecutionOptions
from ustatx._inputs.sources.base import RowSource
from ustatx._utils.records import replace_fields


@dataclasses.dataclass(eq=False)
class Context:
    """A record that the planner reads. Copies with other options share the last three fields."""

    options: ExecutionOptions = dataclasses.field(default_factory=ExecutionOptions)
    backend: Backend = dataclasses.field(default_factory=CPUBackend)
    matrix_cache: MatrixCache = dataclasses.field(default_factory=MatrixCache)
    cache: dict[Hashable, Any] = dataclasses.field(
        default_factory=dict
    )  # the algorithms' centres and orderings
    checksummed_sources: list[RowSource] = dataclasses.field(default_factory=list)

    def replace_options(self, **changes: Any) -> Context:
        return replace_fields(self, options=self.options._replace(**changes))

    def finish_call(self, sources: Iterable[RowSource]) -> None:
        """Prepare to be kept by a result, which holds no matrix larger than its data and must detect edits to it."""
        self.matrix_cache.evict_large_matrices()
        self.checksummed_sources += sources

    def verify_sources(self) -> None:
        for source in self.checksummed_sources:
            source.verify_checksum()
