"""Caches the matrix of a term whose pairs cost more to recompute than to look up."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ustatx import _native
from ustatx._engine.backends.base import Backend
from ustatx._engine.operations import Evaluate
from ustatx._engine.options import ExecutionOptions
from ustatx._engine.tiling import Region, choose_block_rows
from ustatx._expression.binding import BoundProgram
from ustatx._expression.callbacks import Callback, create_callback_node
from ustatx._expression.term import Term, get_inputs, replace_subterm
from ustatx._inputs.sources.base import ArraySource
from ustatx._utils.indexing import Array

MIN_COLUMNS, MAX_ROWS = 128, 4096


def get_max_row_size(term: Term) -> int:
    """Return the number of values that the largest input stores for one row."""
    sources = [binding.left for binding in get_inputs(term)]
    return max(
        [rows.sparsity.row_size if rows.sparsity else rows.column_count for rows in sources], default=0
    )


class _Lookup(Callback):
    """A compiled tile function on row indices. Its parameters are the row count and then the matrix."""

    is_compiled, may_call_blas, cost = True, False, 10

    def __init__(self, parameters: Array, name: str) -> None:
        self.parameters, self.name = parameters, name

    def get_pointer(self, argument_count: int) -> Any:
        return _native.core.get_lookup_tile_address()


class _Entry(NamedTuple):
    term: Term
    lookup: Term
    is_larger_than_data: bool


class MatrixCache(list[_Entry]):
    def substitute(self, terms: Sequence[Term]) -> Sequence[Term]:
        """Return the terms with a lookup in place of each cached subterm."""
        for entry in self:
            terms = [replace_subterm(term, entry.term, entry.lookup) for term in terms]
        return terms

    def store(self, term: Term, sizes: Sequence[int], backend: Backend, options: ExecutionOptions) -> None:
        program, row_count = BoundProgram(self.substitute([term])), sum(sizes)
        if program.row_size < MIN_COLUMNS:  # the metrics are cached already, or their rows are very sparse
            return
        parameters = np.zeros(1 + row_count**2)  # the lower triangle is never written, but may be pickled
        parameters[0] = row_count
        # Reading a block that spans two samples copies it, which pays only if that leaves a single task.
        is_one_task = row_count <= choose_block_rows(row_count, program.cost, program.row_size)
        region = Region.from_groups([row_count] if is_one_task else sizes)
        backend.execute(Evaluate(region, parameters[1:].reshape(region.shape)), program.terms, options)
        indices = ArraySource(np.arange(row_count, dtype=np.float64)[:, None])
        lookup = create_callback_node(_Lookup(parameters, program.get_callback_names()), [indices])
        self.append(_Entry(term, lookup, row_count > get_max_row_size(term)))

    def evict_large_matrices(self) -> None:
        self[:] = [entry for entry in self if not entry.is_larger_than_data]
