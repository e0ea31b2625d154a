"""Symbolic differentiation of terms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ustatx._expression.graph import Expression, Graph, GraphBuilder, Node, cache_by_graph, to_float
from ustatx._expression.metrics import Metric
from ustatx._expression.operators import CONSTANT, PARAMETER, Operator
from ustatx._expression.term import Operand, Term, merge_bindings


class _Reference(Expression):
    """A node of a graph that is being built."""

    def __init__(self, builder: GraphBuilder, index: int) -> None:
        self.builder, self.index = builder, index

    def apply(self, operator: Operator, *others: Any, reverse: bool = False) -> _Reference:
        operands = [self.index, *[_add_operand(self.builder, other) for other in others]]
        node = Node(operator, tuple(reversed(operands) if reverse else operands))
        return _Reference(self.builder, self.builder.add_node(node))


def _add_operand(builder: GraphBuilder, operand: _Reference | float) -> int:
    return operand.index if isinstance(operand, _Reference) else builder.add_graph(to_float(operand))


def differentiate(term: Term | float, variable: Term) -> Term | float:
    """Return the derivative of `term` in `variable`, which is a metric, a parameter or any other subterm.

    Every other metric and parameter is held fixed. A derivative that is constant is returned as a number.
    """
    if not isinstance(term, Term):
        return 0.0
    operands, bindings = merge_bindings(term, [variable])
    derivative = _differentiate_graph(operands)
    return Term(derivative, bindings) if isinstance(derivative, Graph) else derivative


@cache_by_graph
def _differentiate_graph(operands: tuple[Operand, ...]) -> Graph | float:
    """Forward accumulation. `derivatives` has an entry for each node that depends on the variable."""
    builder = GraphBuilder()
    output, variable = (builder.add_graph(*operand) for operand in operands)
    nodes = list(builder.indices)
    values = [
        node.attribute if node.operator is CONSTANT else _Reference(builder, k)
        for k, node in enumerate(nodes)
    ]
    derivatives: dict[int, Any] = {variable: 1.0}
    for index in find_active_nodes(nodes, output, variable + 1):
        operator, arguments = nodes[index].operator, [values[k] for k in nodes[index].operands]
        parts = [
            operator.differentiate(arguments, position) * derivatives[operand]
            for position, operand in _get_active_operands(nodes[index])
            if operand in derivatives
        ]
        if parts := [part for part in parts if isinstance(part, _Reference) or part]:
            derivatives[index] = sum(parts[1:], parts[0])
    derivative = derivatives.get(output, 0.0)
    return builder.build(derivative.index) if isinstance(derivative, _Reference) else derivative


def _get_active_operands(node: Node) -> list[tuple[int, int]]:
    return list(enumerate(node.operands))[node.operator.differentiable_operands]


def find_active_nodes(nodes: Sequence[Node], output: int, start: int = 0) -> list[int]:
    """Return the nodes from `start` on that the chain rule reaches. A custom derivative hides its value's nodes."""
    needed = {output}
    for index in reversed(range(start, output + 1)):
        if index in needed:
            needed.update(operand for _, operand in _get_active_operands(nodes[index]))
    return sorted(index for index in needed if index >= start)


@np.errstate(all="ignore")
def evaluate_term(term: Term | float, metric_values: Mapping[Operator, Any]) -> Any:
    """Evaluate a term in NumPy, with each metric at a given value or else at 1. Parameters may be arrays."""
    if not isinstance(term, Term):
        return term
    values: list[Any] = []
    for operator, operands, attribute in term.graph.nodes:
        if isinstance(operator, Metric):
            values.append(metric_values.get(operator, 1.0))
        elif operands:
            values.append(operator.evaluate(np, *[values[k] for k in operands]))
        else:
            binding = attribute if operator is CONSTANT else term.bindings[attribute]
            values.append(binding.value if operator is PARAMETER else binding)
    return values[term.graph.outputs[0]]
