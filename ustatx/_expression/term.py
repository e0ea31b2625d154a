"""Terms: graphs with their bindings."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from ustatx._expression.graph import (
    Expression,
    Graph,
    GraphBuilder,
    Node,
    cache_by_graph,
    create_graph,
    to_float,
)
from ustatx._expression.metrics import DOT, Metric
from ustatx._expression.operators import ADD, CUSTOM_DERIVATIVE, IDENTITY, INPUT, PARAMETER, Operator
from ustatx._inputs.sources.base import RowSource
from ustatx._inputs.sources.views import IndexedSource
from ustatx._utils.indexing import Array

# A number, or a graph with the indices of its bindings in a merged list; None leaves them as they are.
Operand: TypeAlias = tuple[Graph | float, tuple[int, ...] | None]


class Parameter:
    """The value of a parameter node. Two parameters are the same variable only if they are the same object."""

    __slots__ = ("value",)

    def __init__(self, value: Any) -> None:
        self.value = value


class Input(NamedTuple):
    """The rows on both sides, as (row - centre) * multipliers. The vectors are float64 bytes, to compare by value."""

    left: RowSource
    right: RowSource
    multipliers: bytes | None = None
    centre: bytes | None = None


class Term(Expression):
    """A formula for a whole matrix u(row i, row j), of which nothing has been computed.

    Terms combine with numbers and other terms by ``+``, ``-``, ``*``, ``/``, ``**``, ``abs``, ``np.exp``,
    ``np.log``, ``np.sqrt`` and ``np.sign``, so a formula that is written for arrays also builds a term.

    Parameters
    ----------
    graph : Graph
        The structure of the formula. It is hashable and holds no data, so compiled code is cached by it.
    bindings : tuple
        The rows, parameters and functions that the graph refers to by index.
    """

    __slots__ = ("bindings", "graph")

    def __init__(self, graph: Graph, bindings: tuple[Any, ...]) -> None:
        self.graph, self.bindings = graph, bindings

    def apply(self, operator: Operator, *others: Any, reverse: bool = False) -> Term:
        operands, bindings = merge_bindings(self, others)
        return Term(_build_graph(operator, operands[::-1] if reverse else operands), bindings)


def merge_bindings(
    first: Term, others: Sequence[Term | float]
) -> tuple[tuple[Operand, ...], tuple[Any, ...]]:
    """Return an operand for each argument, and one list of bindings that starts with those of `first`."""
    operands: tuple[Operand, ...] = ((first.graph, None),)
    bindings = first.bindings
    for other in others:
        if isinstance(other, Term):
            for binding in other.bindings:
                if binding not in bindings:
                    bindings += (binding,)
            operands += ((other.graph, tuple(map(bindings.index, other.bindings))),)
        else:
            operands += ((to_float(other), None),)
    return operands, bindings


@cache_by_graph
def _build_graph(operator: Operator | None, operands: tuple[Operand, ...]) -> Graph:
    """Apply the operator to the operands, or with None, make each operand an output. A sum may have any number."""
    builder = GraphBuilder()
    indices = tuple([builder.add_graph(*operand) for operand in operands])
    while operator is ADD and len(indices) > 2:
        indices = (builder.add_node(Node(ADD, indices[:2])), *indices[2:])
    outputs = indices if operator is None else (builder.add_node(Node(operator, indices)),)
    return create_graph(tuple(builder.indices), outputs)


def merge_terms(terms: Sequence[Term]) -> tuple[Graph, tuple[Any, ...]]:
    """Return one graph with an output for each term, and its bindings."""
    if len(terms) == 1:
        return terms[0].graph, terms[0].bindings
    operands, bindings = merge_bindings(terms[0], terms[1:])
    return _build_graph(None, operands), bindings


@functools.cache
def _get_leaf_graph(operator: Operator) -> Graph:
    return create_graph((Node(operator, (), 0),), (0,))


def create_bound_node(operator: Operator, binding: Any) -> Term:
    return Term(_get_leaf_graph(operator), (binding,))


def create_parameter(value: float) -> Term:
    """Return a scalar term whose value is bound outside the graph, so that a new value compiles nothing.

    Use it for a number that depends on the data or is learned. A plain number becomes a constant of the graph.

    Parameters
    ----------
    value : float

    Returns
    -------
    Term
    """
    return Term(_get_leaf_graph(PARAMETER), (Parameter(float(value)),))


def create_metric_node(
    metric: Metric,
    rows: RowSource,
    multipliers: Array,
    *operands: Term,
    centre: Array | None = None,
    right_rows: RowSource | None = None,
) -> Term:
    """The dot product subtracts `centre` from both rows, or by default the origin. Other metrics ignore it."""
    centre_bytes = (
        (bytes(multipliers.nbytes) if metric is DOT else None) if centre is None else centre.tobytes()
    )
    binding = Input(rows, right_rows or rows, multipliers.tobytes(), centre_bytes)
    return create_bound_node(INPUT, binding).apply(metric, *operands)


def fold_constant_offset(term: Term) -> Term:
    """Add the term's constant offset inside the tiles, in its last step, where cancellation loses no digits."""
    return term.apply(IDENTITY)


def attach_derivative(value: Term, argument: Term, derivative: Term) -> Term:
    return value.apply(CUSTOM_DERIVATIVE, argument, derivative)


def get_inputs(term: Term) -> list[Input]:
    return [binding for binding in term.bindings if isinstance(binding, Input)]


def get_input_width(term: Term) -> int:
    """Return the number of columns of the widest input."""
    return max([binding.left.column_count for binding in term.bindings if type(binding) is Input], default=0)


def map_inputs(term: Term, left: Callable[[Any], RowSource], right: Callable[[Any], RowSource]) -> Term:
    """Return the same graph on other rows: `left` and `right` map the row sources of each side."""
    bindings = [
        Input(left(binding.left), right(binding.right), *binding[2:])
        if isinstance(binding, Input)
        else binding
        for binding in term.bindings
    ]
    return Term(term.graph, tuple(bindings))


def select_rows(terms: Sequence[Term], indices: Array) -> list[Term]:
    """Map each term u(i, j) to u(indices[i], indices[j])."""
    select = functools.cache(lambda source: IndexedSource(source, indices))
    return [map_inputs(term, select, select) for term in terms]


def replace_subterm(term: Term, old: Term, new: Term) -> Term:
    """Return the term with `new` in place of `old`, if `old` occurs in it."""
    if not all(binding in term.bindings for binding in old.bindings):
        return term
    operands, bindings = merge_bindings(term, [old, new])
    return Term(_replace_subgraph(operands), bindings)


@cache_by_graph
def _replace_subgraph(operands: tuple[Operand, ...]) -> Graph:
    builder = GraphBuilder()
    old, new = (builder.add_graph(*operand) for operand in operands[1:])
    builder.replacements[old] = new
    return builder.build(builder.add_graph(*operands[0]))
