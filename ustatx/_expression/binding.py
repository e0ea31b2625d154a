"""A cached program, bound to the rows and parameters of one call."""

from collections.abc import Sequence

from ustatx._expression.callbacks import Callback
from ustatx._expression.lowering import Step, lower_graph
from ustatx._expression.metrics import SPARSE_METRICS
from ustatx._expression.term import Input, Term, merge_terms
from ustatx._inputs.sources.sparsity import Sparsity


class BoundProgram:
    """The steps that compute some terms. Output k must be multiplied by `scales[k]`.

    `column_count` is the total over all inputs, and `cost` is the number of multiply-adds for one pair.
    `sparse_steps` holds the metric steps that read sparse blocks, by index. `row_size` is the number of values that are
    read for one row, which is `column_count` if there are no such steps.
    """

    def __init__(self, terms: Sequence[Term], use_float32: bool = False) -> None:
        self.terms, (graph, self.bindings) = terms, merge_terms(terms)
        self.program = program = lower_graph(graph)
        self.values = values = program.tape.evaluate(self.bindings)
        self.scales = [*map(values.__getitem__, program.scales)]
        self.callbacks: list[Callback] = []
        self.sparse_steps: dict[int, Sparsity] = {}
        self.column_count, self.row_size, self.cost = 0, 0, program.cost
        for index, slot in program.slots:
            binding = self.bindings[slot]
            if isinstance(binding, Callback):
                self.callbacks.append(binding)
                self.cost += binding.cost
                continue
            row_size = cost = binding.left.column_count
            self.column_count += row_size
            if (sparsity := get_common_sparsity(binding)) and program.steps[index].operator in SPARSE_METRICS:
                self.sparse_steps[index], row_size, cost = sparsity, sparsity.row_size, sparsity.pair_cost
            self.row_size += row_size
            self.cost += cost
        # Extreme coefficients come from data that spans more than float32 can hold, as with a huge outlier.
        self.use_float32 = (
            use_float32
            and not program.needs_float64
            and all(
                1e-15 < abs(step.coefficients[0] * step.coefficients[2]) < 1e15 for step in self.get_steps()
            )
        )

    def get_steps(self) -> list[Step]:
        """Return the steps with numbers as their coefficients, and inputs and callbacks as their arguments."""
        get_value, get_binding = self.values.__getitem__, self.bindings.__getitem__
        return [
            Step(operator, operands, tuple(map(get_value, coefficients)), tuple(map(get_binding, arguments)))
            for operator, operands, coefficients, arguments in self.program.steps
        ]

    def get_callback_names(self) -> str:
        """Return what an error about a non-finite value should name."""
        return " or ".join(dict.fromkeys(callback.name for callback in self.callbacks)) or "the kernel"


def get_common_sparsity(binding: Input) -> Sparsity | None:
    """Return None unless both sides are views of one sparse source, and so have the same shift and offset."""
    return binding.left.sparsity if binding.left.sparsity is binding.right.sparsity else None


def get_affine_coefficients(term: Term) -> tuple[float, float]:
    """Return (scale, offset) such that the term is scale * tile + offset, for a tile whose values are of order 1."""
    program = lower_graph(term.graph)
    values = program.tape.evaluate(term.bindings)
    return values[program.affine_coefficients[0]], values[program.affine_coefficients[1]]
