"""The options that say how to execute an operation."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias, get_args

from ustatx._utils.parallel import resolve_worker_count
from ustatx._utils.validation import validate_bool, validate_choice, validate_real

AlgorithmName: TypeAlias = Literal["auto", "exact", "pairwise", "cantor"]
ALGORITHM_NAMES = get_args(AlgorithmName)


class ExecutionOptions(NamedTuple):
    workers: int = 1
    use_float32: bool = False
    progress: bool | None = False
    algorithm: str = "pairwise"
    tol: float = 1e-12
    is_multipass: bool = False  # whether further passes over the same pairs are certain

    @classmethod
    def from_keywords(
        cls,
        workers: int | None,
        precision: str = "double",
        algorithm: str = "auto",
        progress: bool | None = None,
        tol: float = 1e-12,
        is_multipass: bool = False,
    ) -> ExecutionOptions:
        validate_choice("precision", precision, ("double", "single"))
        validate_choice("algorithm", algorithm, ALGORITHM_NAMES)
        progress = None if progress is None else validate_bool("progress", progress)
        tol = validate_real("tol", tol, 0, 1)
        return cls(
            resolve_worker_count(workers), precision == "single", progress, algorithm, tol, is_multipass
        )

    @property
    def epsilon(self) -> float:
        """The relative rounding error of one entry."""
        return 2.0**-23 if self.use_float32 else 2.0**-52
