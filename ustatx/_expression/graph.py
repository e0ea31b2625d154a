"""Expression graphs. A graph holds no data, so it is the key of every cache of derived code."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from ustatx._expression import operators
from ustatx._expression.operators import BOUND_OPERATORS, CONSTANT, Operator

cache_by_graph = functools.lru_cache(maxsize=2048)


class Node(NamedTuple):
    operator: Operator
    operands: tuple[int, ...] = ()  # indices of earlier nodes
    attribute: Any = None  # the value of a constant, or the index of a binding


class Graph:
    """An immutable list of distinct nodes in topological order, and the indices of its outputs.

    `create_graph` interns them, so that graphs compare and hash by identity.
    """

    __slots__ = ("nodes", "operators", "outputs")

    def __init__(self, nodes: tuple[Node, ...], outputs: tuple[int, ...]) -> None:
        self.nodes, self.outputs, self.operators = (
            nodes,
            outputs,
            frozenset([node.operator for node in nodes]),
        )

    def __reduce__(self) -> Any:
        return create_graph, (self.nodes, self.outputs)


@cache_by_graph
def create_graph(nodes: tuple[Node, ...], outputs: tuple[int, ...]) -> Graph:
    return Graph(nodes, outputs)


def sort_reachable(nodes: Sequence[Any], outputs: Sequence[int]) -> list[int]:
    """Return the indices of the nodes that the outputs need, depth first, each after its `operands`."""
    order: dict[int, None] = {}
    stack = list(reversed(outputs))
    while stack:
        if missing := [operand for operand in nodes[stack[-1]].operands if operand not in order]:
            stack += reversed(missing)
        else:
            order[stack.pop()] = None
    return list(order)


class GraphBuilder:
    """Collects nodes. Equal nodes get one index, which eliminates common subexpressions."""

    def __init__(self) -> None:
        self.indices: dict[Node, int] = {}
        self.replacements: dict[int, int] = {}  # `add_node` returns these in place of their keys

    def add_node(self, node: Node) -> int:
        index = self.indices.setdefault(node, len(self.indices))
        return self.replacements.get(index, index)

    def add_graph(self, graph: Graph | float, slots: Sequence[int] | None = None) -> int:
        """Add a number, or a graph whose binding k becomes binding `slots[k]`, and return its output."""
        if not isinstance(graph, Graph):
            return self.add_node(Node(CONSTANT, (), graph))
        indices: list[int] = []
        for operator, operands, attribute in graph.nodes:
            attribute = slots[attribute] if slots and operator in BOUND_OPERATORS else attribute
            indices.append(self.add_node(Node(operator, tuple([indices[k] for k in operands]), attribute)))
        return indices[graph.outputs[0]]

    def build(self, output: int) -> Graph:
        """Return the graph of the nodes that the output needs, in their present order."""
        nodes = list(self.indices)
        indices = {old: new for new, old in enumerate(sorted(sort_reachable(nodes, [output])))}
        kept = [
            nodes[k]._replace(operands=tuple(map(indices.__getitem__, nodes[k].operands))) for k in indices
        ]
        return create_graph(tuple(kept), (indices[output],))


def to_float(value: Any) -> float:
    if not isinstance(value, (float, int, np.floating, np.integer)):
        raise TypeError(f"a Term combines only with numbers and other Terms, got {type(value).__name__}")
    return float(value)


class Expression:
    """Python's arithmetic and NumPy's element-wise functions, in terms of `apply`."""

    __slots__ = ()

    def apply(self, operator: Operator, *others: Any, reverse: bool = False) -> Self:
        """Apply an operator to this expression and `others`, or with `reverse` to the same list reversed."""
        raise NotImplementedError

    def __add__(self, other: Self | float) -> Self:
        return self.apply(operators.ADD, other)

    def __mul__(self, other: Self | float) -> Self:
        return self.apply(operators.MULTIPLY, other)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self) -> Self:
        return self * -1.0

    def __sub__(self, other: Self | float) -> Self:
        return self + -other

    def __rsub__(self, other: float) -> Self:
        return -self + other

    def __truediv__(self, other: Self | float) -> Self:
        return self.apply(operators.DIVIDE, other)

    def __rtruediv__(self, other: float) -> Self:
        return self.apply(operators.DIVIDE, other, reverse=True)

    def __pow__(self, exponent: Self | float) -> Self:
        if isinstance(exponent, Expression):
            return (self.apply(operators.LOG) * exponent).apply(operators.EXP)
        return self if to_float(exponent) == 1 else self.apply(operators.POW, exponent)

    def __rpow__(self, base: float) -> Self:
        return (self * math.log(base)).apply(operators.EXP)

    def __abs__(self) -> Self:
        return self.apply(operators.ABS)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method != "__call__" or options or ufunc not in _UFUNCS:
            return NotImplemented
        return _UFUNCS[ufunc](
            *[value if isinstance(value, Expression) else to_float(value) for value in inputs]
        )

    def _reject_inspection(self, *arguments: Any, **options: Any) -> Any:
        raise TypeError("a Term is a formula, and has no values to inspect")

    # Code that inspects values must fail here, so that it is called on real tiles instead.
    __array__ = __bool__ = __eq__ = __ne__ = __array_function__ = _reject_inspection


_UFUNCS: dict[np.ufunc, Callable[..., Any]] = {
    np.add: lambda x, y: x + y,
    np.subtract: lambda x, y: x - y,
    np.multiply: lambda x, y: x * y,
    np.divide: lambda x, y: x / y,
    np.power: lambda x, y: x**y,
    np.negative: lambda x: -x,
    np.absolute: abs,
    np.reciprocal: lambda x: x**-1,
    np.square: lambda x: x * x,
    np.sqrt: lambda x: x**0.5,
    np.exp: lambda x: x.apply(operators.EXP),
    np.exp2: lambda x: 2**x,
    np.log: lambda x: x.apply(operators.LOG),
    np.sign: lambda x: x.apply(operators.SIGN),
}
