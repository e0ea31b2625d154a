"""A progress bar for long computations."""

import contextlib
from collections.abc import Callable, Iterator

_MIN_AUTOMATIC_WORK = 2e10  # Multiply-adds. Less work finishes within _DELAY_SECONDS.
_DELAY_SECONDS = 2.0


@contextlib.contextmanager
def show_progress(work: float, enabled: bool | None, label: str) -> Iterator[Callable[[float], object]]:
    """Yield a callback that takes each completed increment of `work`.

    If `enabled` is None, the bar appears only on a terminal or in a notebook, after `_DELAY_SECONDS`.
    """
    if enabled is False or (enabled is None and work < _MIN_AUTOMATIC_WORK):
        yield float  # A no-op callback
        return
    from tqdm.auto import tqdm

    bar_class = type("Bar", (tqdm,), {"monitor_interval": 0})  # tqdm's monitor thread would outlive the call.
    bar_format = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    options = {"disable": None, "delay": _DELAY_SECONDS} if enabled is None else {}
    with bar_class(total=work, desc=label, leave=False, bar_format=bar_format, **options) as bar:
        yield lambda increment: bar.update(min(increment, work - bar.n))
