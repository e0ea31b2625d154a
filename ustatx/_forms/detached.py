"""What remains of a form in a pickled result."""

from typing import NoReturn

from ustatx._forms.base import HoeffdingDecomposition


class DetachedForm(HoeffdingDecomposition):
    """The sizes and the scale of `form`. Every computation raises an error, because it needs the rows.

    `failure` describes an error that occurred while the result was being prepared for pickling, if one did.
    """

    def __init__(self, form: HoeffdingDecomposition, failure: str | None = None) -> None:
        self.sizes, self.scale, self.algorithm = tuple(form.sizes), form.scale, form.algorithm
        self.degree, self.min_rows_for_variance = form.degree, form.min_rows_for_variance
        self._failure = failure

    def raise_missing_rows(self) -> NoReturn:
        note = (
            f". Computing its uncertainty for the pickle failed with {self._failure}" if self._failure else ""
        )
        raise RuntimeError(
            "this method needs the input rows, which a pickled result does not keep; call it before pickling or "
            f"inside the worker process, or compute the result again from the data{note}"
        )

    compute_value = compute_variance = build_matrix = get_blocks = raise_missing_rows
