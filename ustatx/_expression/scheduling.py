"""Register allocation. A register is one tile, and reusing registers keeps the tiles in cache."""

from collections.abc import Sequence
from typing import NamedTuple


class Instruction(NamedTuple):
    """Computes a step into register `out`; or with no step, emits register `x` as output number `out`."""

    step: int | None
    out: int
    x: int
    y: int


class Schedule(NamedTuple):
    instructions: list[Instruction]
    register_count: int


def schedule_steps(
    operands: Sequence[Sequence[int]], in_place: Sequence[bool], outputs: Sequence[int]
) -> Schedule:
    """Step k reads the steps `operands[k]`, and may overwrite one of them if `in_place[k]`.

    An output is emitted after its last use, because the consumer of a tile overwrites its diagonal.
    """
    last_uses = {k: step for step, used in enumerate(operands) for k in (*used, step)}
    instructions: list[Instruction] = []
    registers: list[int] = []
    free: list[int] = []
    for step, used in enumerate(operands):
        expired = [k for k in dict.fromkeys([*used, step]) if last_uses[k] == step]
        if in_place[step] and expired and expired[0] != step and expired[0] not in outputs:
            registers.append(registers[expired.pop(0)])
        else:
            registers.append(free.pop() if free else max(registers, default=-1) + 1)
        x, y = (registers[used[0]], registers[used[-1]]) if used else (0, 0)
        instructions.append(Instruction(step, registers[step], x, y))
        for k in expired:
            free.append(registers[k])
            instructions += [
                Instruction(None, out, registers[k], 0) for out, own in enumerate(outputs) if own == k
            ]
    return Schedule(instructions, max(registers) + 1)
