"""Checks that valid input gives a result, and that invalid input gives an error raised by the package."""

import dataclasses
import numbers
import re
import traceback
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

import ustatx

PACKAGE_DIRECTORY = Path(ustatx.__file__).parent
# Patterns of the error messages that several test modules expect.
OUT_OF_RANGE = "float64|values of size at most|must span at most|too large to square"
TOO_FEW_ROWS = r"at least \d+ rows|number of rows.* at least"
# The values that replace each argument, under the labels that the tables of valid values use.
TRIAL_VALUES = {
    "None": None,
    "text": "two",
    "empty_text": "",
    "True": True,
    "-1": -1,
    "0": 0,
    "2.5": 2.5,
    "nan": np.nan,
    "inf": np.inf,
    "-inf": -np.inf,
    "complex": 1j,
    "[]": [],
    "[1,2]": [1, 2],
    "1e400": 10**400,
}
DELEGATED_PARAMETERS = ("rng", "random_state", "label")  # NumPy validates a seed, and Matplotlib a label


def is_raised_by_package(error):
    """Whether `error` comes from a `raise` statement in ustatx, rather than from Python or NumPy."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return PACKAGE_DIRECTORY in Path(frame.filename).parents and frame.line.startswith("raise ")


def has_nan(result):
    """Search a number, string or array, or the public members of a dataclass or collection."""
    if dataclasses.is_dataclass(result):
        result = [getattr(result, f.name) for f in dataclasses.fields(result) if not f.name.startswith("_")]
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return any(map(has_nan, result))
    if isinstance(result, str):
        return "nan" in result.replace("[", " ").replace(",", " ").replace(")", " ").split()
    return isinstance(result, numbers.Real | np.ndarray) and bool(np.any(result != result))


def call_requiring_success(function, *args, **kwargs):
    result = function(*args, **kwargs)
    assert not has_nan(result), result
    return result


def call_allowing_error(allowed_errors, function, *args, **kwargs):
    """Return the result, which must have no NaN, or None after an allowed error.

    `allowed_errors` maps a pattern of the error message to whether this input justifies that error.
    """
    try:
        return call_requiring_success(function, *args, **kwargs)
    except (ValueError, TypeError, ArithmeticError) as error:
        patterns = [pattern for pattern, is_justified in allowed_errors.items() if is_justified]
        if is_raised_by_package(error) and any(re.search(pattern, str(error)) for pattern in patterns):
            return None
        raise


def call_expecting_error(required_errors, allowed_errors, function, *args, **kwargs):
    """Like `call_allowing_error`, but the call must fail if any condition in `required_errors` holds."""
    required_errors = {pattern: True for pattern, is_invalid in required_errors.items() if is_invalid}
    result = call_allowing_error(allowed_errors | required_errors, function, *args, **kwargs)
    assert result is None or not required_errors, f"expected an error that matches {list(required_errors)}"
    return result


def check_argument_validation(function, bound_arguments, valid_labels):
    """Replace each of the valid `bound_arguments` in turn by each of TRIAL_VALUES.

    The call must succeed for None where that is the bound value, and for the space-separated labels in
    `valid_labels[parameter_name]`. For every other value, the package must raise an error.
    """
    function(*bound_arguments.args, **bound_arguments.kwargs)
    failures = []
    for name, original in list(bound_arguments.arguments.items()):
        parameter = bound_arguments.signature.parameters[name]
        if parameter.kind == parameter.VAR_KEYWORD or name in DELEGATED_PARAMETERS:
            continue
        expected_valid = valid_labels.get(name, "").split()
        for label, value in TRIAL_VALUES.items():
            is_valid = label in expected_valid or (value is None and original is None)
            is_variadic = parameter.kind == parameter.VAR_POSITIONAL
            bound_arguments.arguments[name] = (value, *original[1:]) if is_variadic else value
            try:
                call_requiring_success(function, *bound_arguments.args, **bound_arguments.kwargs)
            except Exception as error:
                is_rejection = isinstance(error, ValueError | TypeError | ArithmeticError)
                if is_valid or not (is_rejection and is_raised_by_package(error)):
                    failures.append(f"{name}={label} raised {error!r:.100}")
            else:
                if not is_valid:
                    failures.append(f"{name}={label} is invalid but was accepted")
        bound_arguments.arguments[name] = original
    if failures:
        pytest.fail("\n".join(failures), pytrace=False)
