"""Evaluates tiles on a device through the array API, with one call for each step."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ustatx._engine.backends.base import Backend, Executable
from ustatx._engine.operations import Operation
from ustatx._engine.options import ExecutionOptions
from ustatx._engine.tiling import Task
from ustatx._expression.binding import BoundProgram
from ustatx._expression.callbacks import Callback
from ustatx._expression.lowering import Step
from ustatx._expression.metrics import Blocks, Metric
from ustatx._expression.term import Term
from ustatx._inputs.sources.device import MAX_BLOCK_VALUES, DeviceLocation
from ustatx._utils.array_api import to_float64

MAX_TILE_ROWS = 4096  # 128 MB in double precision, which is enough to saturate a GPU


class ArrayAPIBackend(Backend):
    """Double precision never forms a float32 product, so modes such as TF32 cannot change it."""

    has_exact_float32 = False

    def __init__(self, location: DeviceLocation) -> None:
        self.location, self.xp = location, location.xp

    def execute(self, operation: Operation, terms: Sequence[Term], options: ExecutionOptions) -> Any:
        # The device has its own parallelism, so one thread submits all tiles.
        return super().execute(operation, terms, options._replace(workers=1))

    def choose_block_rows(self, operation: Operation, pair_cost: float, program: BoundProgram) -> int:
        return max(64, min(MAX_TILE_ROWS, MAX_BLOCK_VALUES // program.column_count))

    def compile(self, program: BoundProgram) -> Executable:
        for callback in program.callbacks:
            if callback.is_compiled:
                raise TypeError(
                    f"{callback.name} is compiled for the CPU, got {self.location}; pass NumPy arrays"
                )
        return super().compile(program)

    def evaluate_outputs(self, executable: Executable, task: Task) -> Iterator[tuple[int, Any]]:
        program, registers = executable.source, {}  # type: ignore[var-annotated]
        steps, dtype = program.get_steps(), self.xp.float32 if program.use_float32 else self.xp.float64
        for step_index, output, *inputs in program.program.schedule.instructions:
            if step_index is None:
                yield output, registers[inputs[0]]
                continue
            operands = [registers[register] for register in inputs[: len(steps[step_index].operands)]]
            registers[output] = self._evaluate_step(steps[step_index], operands, task, dtype)

    def _evaluate_step(self, step: Step, operands: list[Any], task: Task, dtype: Any) -> Any:
        blocks = [
            to_float64(source.read_rows(indices, self.location))
            for binding in step.arguments
            if not isinstance(binding, Callback)
            for source, indices in [(binding.left, task.rows), (binding.right, task.columns)]
        ]
        if isinstance(step.operator, Metric):
            vectors = [
                buffer and self.location.copy_from_host(np.frombuffer(buffer))
                for buffer in step.arguments[0][2:]
            ]
            return step.operator.evaluate_tile(self.xp, Blocks(*blocks, *vectors, dtype), *operands)  # type: ignore[call-arg]
        for k, (scale, offset) in enumerate([step.coefficients[:2], step.coefficients[2:4]][: len(operands)]):
            operands[k] = operands[k] if scale == 1 else operands[k] * scale
            operands[k] = operands[k] + offset if offset else operands[k]
        if not step.arguments:
            return step.operator.evaluate_with_offset(self.xp, step.coefficients[4], *operands)
        return self._call_plugin(step.arguments[0], blocks or operands, task.shape)

    def _call_plugin(self, callback: Callback, arguments: Sequence[Any], shape: tuple[int, int]) -> Any:
        try:
            values = callback.call(shape, *arguments)
        except Exception as error:
            error.add_note(
                f"the samples are {self.location}, so {callback.name} must accept that library's arrays"
            )
            raise
        if tuple(getattr(values, "shape", ())) != shape:
            callback.reject_result(values, shape)
        return to_float64(self.location.copy_from_host(values) if isinstance(values, np.ndarray) else values)
