"""Lowers a graph to steps, each of which is one loop over a tile.

A step computes operator(a x + b, c y + e) + offset, so scalar arithmetic costs no loop: it is folded into these five
coefficients. Constant factors stay outside the tiles, where extreme units cannot overflow. The coefficients depend
on the parameters, so lowering records how to compute them on a tape, which each call replays.
"""

from __future__ import annotations

import math
import operator as python_operators
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ustatx._expression import operators
from ustatx._expression.graph import Graph, Node, cache_by_graph, sort_reachable
from ustatx._expression.metrics import Metric
from ustatx._expression.operators import Annotation, Operator
from ustatx._expression.scheduling import Schedule, schedule_steps

MAX_MULTIPLIED_EXPONENT = 1000  # higher powers use exp and log


class Step(NamedTuple):
    """In a `Program`, `coefficients` index the tape's values and `arguments` the bindings. Binding resolves both."""

    operator: Operator
    operands: tuple[int, ...]  # indices of earlier steps
    coefficients: tuple[Any, ...]  # a, b, c, e, offset
    arguments: tuple[Any, ...] = ()


class _Variable(NamedTuple):
    entry: int  # of the tape


Scalar: TypeAlias = float | _Variable


class Tape:
    """Scalar arithmetic on the parameters. Arithmetic on constants is evaluated as it is recorded."""

    def __init__(self) -> None:
        self.entries: dict[tuple[Any, ...], int] = {}
        self.initial_values: list[float] = []
        self.parameters: list[tuple[int, int]] = []
        self.instructions: list[tuple[int, Callable[[float, float], float], int, int]] = []

    def get_entry(self, scalar: Scalar) -> int:
        if isinstance(scalar, _Variable):
            return scalar.entry
        if (scalar,) not in self.entries:
            self.entries[scalar,] = len(self.initial_values)
            self.initial_values.append(scalar)
        return self.entries[scalar,]

    def add_parameter(self, slot: int) -> Scalar:
        self.parameters.append((len(self.initial_values), slot))
        self.initial_values.append(math.nan)
        return _Variable(len(self.initial_values) - 1)

    def record(self, function: Callable[[float, float], float], x: Scalar, y: Scalar = 0.0) -> Scalar:
        if isinstance(x, float) and isinstance(y, float):
            return function(x, y)
        key = function, self.get_entry(x), self.get_entry(y)
        if key not in self.entries:
            self.entries[key] = len(self.initial_values)
            self.instructions.append((self.entries[key], *key))
            self.initial_values.append(math.nan)
        return _Variable(self.entries[key])

    def add(self, x: Scalar, y: Scalar) -> Scalar:
        return y if x == 0 else x if y == 0 else self.record(python_operators.add, x, y)

    def multiply(self, x: Scalar, y: Scalar) -> Scalar:
        return (
            0.0 if 0 in (x, y) else y if x == 1 else x if y == 1 else self.record(python_operators.mul, x, y)
        )

    def divide(self, x: Scalar, y: Scalar) -> Scalar:
        return x if x == 0 or y == 1 else self.record(_divide, x, y)

    def evaluate(self, bindings: Sequence[Any]) -> list[float]:
        values = self.initial_values.copy()
        for entry, slot in self.parameters:
            values[entry] = bindings[slot].value
        for entry, function, x, y in self.instructions:
            values[entry] = function(values[x], values[y])
        return values


def _divide(x: float, y: float) -> float:
    """Equal magnitudes give +-1 even if they are infinite, so that dividing a term by its scale normalizes it."""
    if abs(x) == abs(y) != 0:
        return 1.0 if x == y else -1.0
    return x / y if y else x * math.inf


def _power(base: float, exponent: float) -> float:
    try:
        return math.pow(base, exponent)
    except (OverflowError, ValueError):
        return math.nan if base < 0 else math.inf


def _get_magnitude(x: float, _: float) -> float:
    return abs(x)


def _get_sign(x: float, _: float) -> float:
    return math.copysign(x != 0, x)


def _get_common_scale(x: float, y: float) -> float:
    return max(abs(x), abs(y)) or 1.0


def _bound_scale(scale: float, offset: float) -> float:
    """A scale that is negligible beside the offset is raised, so that their ratio is finite."""
    return math.copysign(max(abs(scale), 1e-100 * abs(offset)), scale)


def _divide_offset(offset: float, scale: float) -> float:
    return offset / (scale or 1.0)


class _Value(NamedTuple):
    """scale * step + offset; or with no step, the scalar `offset`."""

    step: Any  # an index, or None
    scale: Scalar = 1.0
    offset: Scalar = 0.0


class _Lowering:
    def __init__(self) -> None:
        self.tape = Tape()
        self.steps: list[Step] = []
        self._indices: dict[Step, int] = {}
        self._powers: dict[_Value, dict[float, _Value]] = {}

    def lower_node(self, node: Node, values: Sequence[Any]) -> Any:
        """`values` holds the result for each earlier node: a value, or the slot of an input or a function."""
        operator, operands = node.operator, [values[k] for k in node.operands]
        if operator is operators.CONSTANT:
            return _Value(None, 0.0, node.attribute)
        if operator is operators.PARAMETER:
            return _Value(None, 0.0, self.tape.add_parameter(node.attribute))
        if not operands or isinstance(operator, Annotation):
            return operands[0] if operands else node.attribute
        if operator in _RULES:
            return _RULES[operator](self, *operands)
        slots = tuple([operand for operand in operands if not isinstance(operand, _Value)])
        return self.apply(operator, [operand for operand in operands if isinstance(operand, _Value)], slots)

    def emit(self, operator: Operator, operands: Sequence[_Value], slots: tuple[int, ...] = ()) -> int:
        coefficients = [number for value in operands for number in value[1:]]
        coefficients += [1.0, 0.0, 1.0, 0.0, 0.0][len(coefficients) :]
        return self._add_step(
            Step(operator, tuple([value.step for value in operands]), (*coefficients,), slots)
        )

    def _add_step(self, step: Step) -> int:
        if step not in self._indices:
            self._indices[step] = len(self.steps)
            self.steps.append(step)
        return self._indices[step]

    def apply(self, operator: Operator, operands: Sequence[_Value], slots: tuple[int, ...] = ()) -> _Value:
        if not slots and operands[0].step is None:
            function = np.errstate(all="ignore")(lambda x, _: float(operator.evaluate(np, np.float64(x))))
            return _Value(None, 0.0, self.tape.record(function, operands[0].offset))
        if operator.degree is None:
            return _Value(self.emit(operator, operands, slots))
        magnitude, operand = self._factor_scale(operands[0])
        return _Value(
            self.emit(operator, [operand]), self.tape.record(_power, magnitude, float(operator.degree))
        )

    def _factor_scale(self, x: _Value) -> tuple[Scalar, _Value]:
        """Split x into a non-negative scalar and the remaining factor."""
        if x.offset != 0:
            return 1.0, x
        return self.tape.record(_get_magnitude, x.scale), _Value(x.step, self.tape.record(_get_sign, x.scale))

    def add(self, x: _Value, y: _Value) -> _Value:
        offset = self.tape.add(x.offset, y.offset)
        if x.step is None or y.step is None:
            return (y if x.step is None else x)._replace(offset=offset)
        scale = self.tape.record(_get_common_scale, x.scale, y.scale)
        operands = [_Value(value.step, self.tape.divide(value.scale, scale)) for value in (x, y)]
        return _Value(self.emit(operators.ADD, operands), scale, offset)

    def multiply(self, x: _Value, y: _Value) -> _Value:
        if x.step is None or y.step is None:
            value, factor = (y, x.offset) if x.step is None else (x, y.offset)
            return _Value(value.step, *[self.tape.multiply(number, factor) for number in value[1:]])
        (x_magnitude, x), (y_magnitude, y) = self._factor_scale(x), self._factor_scale(y)
        return _Value(self.emit(operators.MULTIPLY, [x, y]), self.tape.multiply(x_magnitude, y_magnitude))

    def divide(self, x: _Value, y: _Value) -> _Value:
        if y.step is None:
            return _Value(x.step, *[self.tape.divide(number, y.offset) for number in x[1:]])
        return self.multiply(x, self._get_power(y, -1.0))

    def raise_to_power(self, base: _Value, exponent: _Value) -> _Value:
        if base.step is None:
            return _Value(None, 0.0, self.tape.record(_power, base.offset, exponent.offset))
        return self._get_power(base, exponent.offset)  # type: ignore[arg-type]

    def _get_power(self, base: _Value, exponent: float) -> _Value:
        powers = self._powers.setdefault(base, {0.0: _Value(base.step, 0.0, 1.0), 1.0: base})
        if exponent not in powers:
            powers[exponent] = self._compute_power(base, exponent, powers)
        return powers[exponent]

    def _compute_power(self, base: _Value, exponent: float, powers: dict[float, _Value]) -> _Value:
        # Derivatives need consecutive negative powers, which cost one product each.
        for known, power in list(powers.items()):
            if known < 0 and known - 1 == exponent:
                return self.multiply(power, self._get_power(base, -1.0))
        if exponent == -1 and -0.5 in powers:
            return self.multiply(powers[-0.5], powers[-0.5])
        if not (2 * exponent).is_integer() or abs(exponent) > MAX_MULTIPLIED_EXPONENT:
            magnitude, operand = self._factor_scale(base)
            step = self.emit(operators.EXP, [_Value(self.emit(operators.LOG, [operand]), exponent)])
            return _Value(step, self.tape.record(_power, magnitude, exponent))
        root = math.copysign(1 if exponent.is_integer() else 0.5, exponent)
        if root == exponent:
            return self.apply(
                {0.5: operators.SQRT, -0.5: operators.RSQRT, -1: operators.RECIPROCAL}[root], [base]
            )
        power = factor = self._get_power(base, root)
        for bit in bin(int(exponent / root))[3:]:
            power = self.multiply(power, power)
            power = self.multiply(power, factor) if bit == "1" else power
        return power

    def fold_offset(self, x: _Value) -> _Value:
        if x.offset == 0 or x.step is None:
            return x
        scale = self.tape.record(_bound_scale, x.scale, x.offset)
        step = self.steps[x.step]
        if step.arguments or step.coefficients[4] != 0:  # a metric or a callback cannot add an offset
            step = Step(operators.IDENTITY, (x.step,), (1.0, 0.0, 1.0, 0.0))
        coefficients = (*step.coefficients[:4], self.tape.record(_divide_offset, x.offset, scale))
        return _Value(self._add_step(step._replace(coefficients=coefficients)), scale)


_RULES: dict[Operator, Callable[..., _Value]] = {
    operators.ADD: _Lowering.add,
    operators.MULTIPLY: _Lowering.multiply,
    operators.DIVIDE: _Lowering.divide,
    operators.POW: _Lowering.raise_to_power,
    operators.IDENTITY: _Lowering.fold_offset,
}


class Program(NamedTuple):
    """A lowered graph. Output k is `steps[outputs[k]]` times the tape's value at `scales[k]`."""

    steps: Sequence[Step]
    outputs: Sequence[int]
    tape: Tape
    scales: Sequence[int]
    affine_coefficients: tuple[
        int, int
    ]  # the scale and the offset of the first output, before they are folded
    operators: frozenset[Operator]
    cost: int  # per pair, without the columns of the inputs and the callbacks
    slots: Sequence[tuple[int, int]]  # the index of a step, and the slot of a binding that it reads
    needs_float64: bool
    schedule: Schedule


@cache_by_graph
def lower_graph(graph: Graph) -> Program:
    lowering = _Lowering()
    tape, values = lowering.tape, []  # type: ignore[var-annotated]
    for node in graph.nodes:
        values.append(lowering.lower_node(node, values))
    results = [lowering.fold_offset(values[k]) for k in graph.outputs]
    if any(result.step is None for result in results):
        raise TypeError("a kernel's or statistic's term must depend on the rows, got a scalar")
    indices = {old: new for new, old in enumerate(sort_reachable(lowering.steps, [r.step for r in results]))}
    steps = [
        Step(operator, tuple([indices[k] for k in operands]), tuple(map(tape.get_entry, coefficients)), slots)
        for operator, operands, coefficients, slots in map(lowering.steps.__getitem__, indices)
    ]
    outputs, (_, scale, offset) = [indices[result.step] for result in results], values[graph.outputs[0]]
    return Program(
        steps,
        outputs,
        tape,
        [tape.get_entry(result.scale) for result in results],
        (tape.get_entry(scale), tape.get_entry(offset)),
        frozenset([step.operator for step in steps]),
        sum(step.operator.cost for step in steps) + Operator.cost * len(outputs),
        [(index, slot) for index, step in enumerate(steps) for slot in step.arguments],
        any(operator.needs_float64 for operator in graph.operators),
        schedule_steps(
            [step.operands for step in steps], [not isinstance(s.operator, Metric) for s in steps], outputs
        ),
    )
