"""The element-wise operators. Each class holds an operator's value and its derivative.

The compiled core has a vectorised loop under the `name` of each operator that lowering can emit.
"""

from __future__ import annotations

from typing import Any, ClassVar


class NotDifferentiableError(TypeError):
    """A term or a kernel lacks a derivative that a statistic needs."""


class Operator:
    """A kind of graph node. Each subclass has one instance, a module constant named `name.upper()`."""

    name: ClassVar[str]
    cost: ClassVar[int] = 6  # per pair, in multiply-adds; a fixed number, so that no plan depends on timings
    degree: ClassVar[float | None] = None  # of homogeneity: f(c x) = c^degree f(x) for c > 0
    needs_float64: ClassVar[bool] = False
    differentiable_operands: ClassVar[slice] = slice(None)  # the chain rule treats the others as constants

    def evaluate(self, xp: Any, *operands: Any) -> Any:
        """Apply the operator to arrays of the namespace `xp`. By default, `name` is a function of `xp`."""
        return getattr(xp, self.name)(*operands)

    def evaluate_with_offset(self, xp: Any, offset: float, *operands: Any) -> Any:
        values = self.evaluate(xp, *operands)
        return values + offset if offset else values

    def differentiate(self, operands: Any, index: int) -> Any:
        """Return the partial derivative in `operands[index]`, as an expression in the operands or a number."""
        raise NotDifferentiableError(f"the operator {self.name!r} has no derivative")

    def __reduce__(self) -> str:
        return self.name.upper()

    def __repr__(self) -> str:
        return self.name


class Constant(Operator):
    """A literal number, which is part of the graph."""

    name = "constant"


class BoundParameter(Operator):
    """A scalar that depends on the data or is learned, such as a bandwidth. It is bound to a `Parameter`."""

    name = "parameter"


class BoundInput(Operator):
    """The rows on both sides of the matrix of pairs. It is bound to an `Input`."""

    name = "input"


class BoundFunction(Operator):
    """A plugin's function. It is bound to a `Callback`."""

    name = "function"


class Add(Operator):
    name = "add"

    def differentiate(self, operands: Any, index: int) -> Any:
        return 1.0


class Multiply(Operator):
    name = "multiply"

    def differentiate(self, operands: Any, index: int) -> Any:
        return operands[1 - index]


class Divide(Operator):
    name = "divide"

    def differentiate(self, operands: Any, index: int) -> Any:
        numerator, denominator = operands
        return -(numerator / denominator) / denominator if index else 1 / denominator


class Power(Operator):
    """A power with a constant exponent. Lowering turns it into products of the next three operators."""

    name = "pow"

    def differentiate(self, operands: Any, index: int) -> Any:
        base, exponent = operands
        return exponent * base ** (exponent - 1) if exponent else 0.0


class SquareRoot(Operator):
    name, degree = "sqrt", 0.5


class InverseSquareRoot(Operator):
    name, degree = "rsqrt", -0.5

    def evaluate(self, xp: Any, *operands: Any) -> Any:
        return 1 / xp.sqrt(*operands)


class Reciprocal(Operator):
    name, degree = "reciprocal", -1

    def evaluate(self, xp: Any, *operands: Any) -> Any:
        return 1 / operands[0]


class Exp(Operator):
    name = "exp"

    def evaluate_with_offset(self, xp: Any, offset: float, *operands: Any) -> Any:
        """An offset near -1 cancels values near 1, and expm1 keeps the digits that would be lost."""
        if offset < -0.9:
            return xp.expm1(*operands) + (1 + offset)
        return super().evaluate_with_offset(xp, offset, *operands)

    def differentiate(self, operands: Any, index: int) -> Any:
        return operands[0].apply(self)


class Log(Operator):
    name = "log"

    def differentiate(self, operands: Any, index: int) -> Any:
        return operands[0] ** -1


class Abs(Operator):
    name, degree = "abs", 1

    def differentiate(self, operands: Any, index: int) -> Any:
        return operands[0].apply(SIGN)


class Sign(Operator):
    name, degree = "sign", 0

    def differentiate(self, operands: Any, index: int) -> Any:
        return 0.0


class Identity(Operator):
    """The operand itself. Lowering adds the operand's constant offset inside the tiles, before any later step."""

    name = "identity"

    def evaluate(self, xp: Any, *operands: Any) -> Any:
        return operands[0]

    def differentiate(self, operands: Any, index: int) -> Any:
        return 1.0


class Annotation(Identity):
    """The first operand itself, with information that changes no value. Lowering emits no step for it."""


class RequireFloat64(Annotation):
    name, needs_float64 = "require_float64", True


class CustomDerivative(Annotation):
    """Its operands are a value, an argument, and the derivative of that value in that argument."""

    name, differentiable_operands = "custom_derivative", slice(1, 2)

    def differentiate(self, operands: Any, index: int) -> Any:
        return operands[2]


CONSTANT, PARAMETER, INPUT, FUNCTION = Constant(), BoundParameter(), BoundInput(), BoundFunction()
ADD, MULTIPLY, DIVIDE, POW = Add(), Multiply(), Divide(), Power()
SQRT, RSQRT, RECIPROCAL = SquareRoot(), InverseSquareRoot(), Reciprocal()
EXP, LOG, ABS, SIGN = Exp(), Log(), Abs(), Sign()
IDENTITY, REQUIRE_FLOAT64, CUSTOM_DERIVATIVE = Identity(), RequireFloat64(), CustomDerivative()
BOUND_OPERATORS = PARAMETER, INPUT, FUNCTION
