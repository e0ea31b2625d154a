import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("demo", "benign against malignant"),
        ("drift", "Changed columns: ['bmi'"),
        ("sampler", "p = 0.001"),
        ("screening", "'bmi'"),
    ],
)
def test_example_prints_expected_output(name, expected, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    assert expected in capsys.readouterr().out
