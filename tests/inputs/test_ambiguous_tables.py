"""A table gives the result of its clean form or an error that names the cause, and clean tables give no error."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import datasets

import ustatx as ux

DAYS = pd.date_range("2020-01-01", periods=60)
NUMBERS = [f"{value:.2f}" for value in np.linspace(1, 9, 30)]


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (
            [*NUMBERS, "?"],
            ["?", *NUMBERS],
            r"column 'a' of x holds numbers as text, because of the cell '\?'",
        ),
        (["1", "2", "1", "-"], ["1", "2"], "because of the cell '-'"),
        (["1,5", "2,5"], ["1,5", "3,5"], "because of the cell '1,5'"),
        (["$1,200", "$30"], ["$5", "$30"], "numbers as text"),
        *[
            ([form.format(k) for k in range(30)] * 2,) * 2 + ("numbers as text",)
            for form in ["{} years", "USD {}", "'{}"]
        ],
        (["70.5 kg", "61.0 kg"], ["70.5 kg"], "numbers as text"),
        (["1", "2", " "], ["1", "2"], "numbers as text"),
        (["True", "False", "?"], ["True", "False"], "Booleans as text"),
        (["u", None], ["u", "-"], "as a missing cell in x and as '-' in y"),
        (["u", "v"], ["'u'", "v"], "two ways"),
        (["5%", "7%"], ["5%", "9%"], "numbers as text"),
        *[
            (DAYS[:30].strftime(pattern), DAYS[30:].strftime(pattern), "column 'a' of x holds dates")
            for pattern in ["%Y-%m-%d", "%d/%m/%Y", "%Y-%m-%dT%H:%M:%SZ", "%b %d, %Y", "%d-%b-%y", "%d.%m.%Y"]
        ],
        ([f"u{k}" for k in range(30)], [f"u{k}" for k in range(30, 60)], "column 'a' of x .*probably an ID"),
        ([f"u{k}" for k in range(10)] * 3, [f"v{k}" for k in range(10)] * 3, "none that the samples share"),
        (["u", "v"], ["U", "v"], "column 'a' spells one level in two ways, as 'u' in x and as 'U' in y"),
        (["u", "v"], [" u", "v"], "as 'u' in x and as ' u' in y"),
        (["\u00e9", "v"], ["e\u0301", "v"], r"as '\\xe9' in x and as 'e\\u0301' in y"),
        (["u", None], ["u", "NA"], "as a missing cell in x and as 'NA' in y"),
        (pd.Categorical([1, 2]), ["1", "2"], "as 1 in x and as '1' in y"),
        (
            pd.Categorical(list("uv"), list("uv"), True),
            pd.Categorical(list("uv"), list("vu"), True),
            "one order",
        ),
        ([[1, 2], [3]], [[1, 2], [3, 4]], "vectors of one length, but row 1"),
        ([[1, 2], [3, 4]], [[1], [3]], "vectors of length 2 in x and vectors of length 1 in y"),
        (pd.to_timedelta([1, 2], "s"), [1, 2], "durations in x and numbers in y"),
    ],
)
def test_ambiguous_column_is_rejected(x, y, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ux.mmd2(pd.DataFrame({"a": x}), pd.DataFrame({"a": y}))


@pytest.mark.parametrize("name", ["Unnamed: 0", "", "index", "customer_id", "S.No", "#", "__index_level_0__"])
def test_row_numbers_are_rejected(name):
    frame = pd.DataFrame({name: range(60), "a": np.sin(np.arange(60))})
    with pytest.raises(ValueError, match=f"column '{name}' of x"):
        ux.mmd2(frame[:30], frame[30:])


def test_declared_categories_are_taken_literally():
    x, y = (pd.Series(list(levels), dtype="category") for levels in ("uuv", "UUv"))
    assert ux.mmd2(x, y).value == pytest.approx(ux.mmd2(list("aab"), list("ccb")).value)


def test_integers_cast_to_text_are_categories():
    assert ux.mmd2(list("1128"), list("288")).value == pytest.approx(ux.mmd2(list("aabc"), list("bcc")).value)


def test_signs_and_few_quantities_are_categories():
    frame = pd.DataFrame({"rhesus": ["+", "-", None] * 2, "term": ["36 months", "60 months"] * 3})
    assert set(ux.mmd2(frame, frame).column_kinds["x and y"].values()) == {"categorical"}


def test_title_row_without_commas_is_rejected():
    frame = pd.read_csv(io.StringIO("Report\na,b,c\n1,2,u\n3,4,v\n"))
    with pytest.raises(ValueError, match="title row"):
        ux.mmd2(frame, frame)


def test_reordered_index_is_rejected(rng):
    x = pd.Series(rng.normal(size=30))
    with pytest.raises(ValueError, match=r"different order.*\.align.*\.to_numpy\(\)"):
        ux.hsic_test(x, x[::-1])
    with pytest.raises(ValueError, match="x and groups have the same index labels"):
        ux.hsic_test(x, x, groups=pd.Series(np.arange(30) // 3)[::-1])
    assert ux.dcor2(x, x.set_axis(range(5, 35))).value == pytest.approx(1)


EXPORTS = {
    "plain": lambda frame: frame.to_csv(index=False),
    "index": lambda frame: frame.to_csv(),
    "quoted": lambda frame: frame.to_csv(index=False, quoting=1),
    "reordered": lambda frame: frame[frame.columns[::-1]].to_csv(index=False),
    "decimal comma": lambda frame: frame.to_csv(index=False, decimal=","),
    "thousands": lambda frame: frame.assign(price=frame["price"].map("{:,}".format)).to_csv(index=False),
    "upper case": lambda frame: frame.assign(city=frame["city"].str.upper()).to_csv(index=False),
    "padded": lambda frame: frame.to_csv(index=False).replace(",", ", "),
    "yes and no": lambda frame: frame.assign(is_new=np.where(frame["is_new"], "yes", "no")).to_csv(
        index=False
    ),
    "title": lambda frame: "Sales,,,\n" + frame.to_csv(index=False),
    "units row": lambda frame: frame.to_csv(index=False).replace("\n", "\n,EUR,kg,\n", 1),
    "repeated header": lambda frame: frame[:20].to_csv(index=False) + frame[20:].to_csv(index=False),
    "blank rows": lambda frame: frame.to_csv(index=False) + ",,,\n" * 3,
    "trailing comma": lambda frame: frame.to_csv(index=False).replace("\n", ",\n"),
    "byte order mark": lambda frame: "\ufeff" + frame.to_csv(index=False),
    **{
        marker: lambda frame, marker=marker: frame.to_csv(index=False, na_rep=marker)
        for marker in ["NA", "?", "-", " "]
    },
}


@pytest.mark.parametrize("export", EXPORTS)
@pytest.mark.parametrize("read", [pd.read_csv, pl.read_csv])
def test_exported_table_gives_the_clean_result_or_an_error(export, read, rng):
    frame = pd.DataFrame(
        {
            "city": rng.choice(["Oslo", "Lima"], 80),
            "price": rng.lognormal(7, 1, 80).round(2),
            "weight": np.where(np.arange(80) % 9, rng.normal(size=80).round(3), np.nan),
            "is_new": rng.random(80) < 0.5,
        }
    )
    x, y = (
        read(io.BytesIO(EXPORTS["plain"](frame[:40]).encode())),
        read(io.BytesIO(EXPORTS[export](frame[40:]).encode())),
    )
    try:
        value, message = ux.mmd2(x, y).value, None
    except (ValueError, TypeError) as error:
        message = str(error)
    if message is None or export in ("plain", "reordered", "byte order mark"):
        assert value == pytest.approx(ux.mmd2(frame[:40], frame[40:]).value, rel=1e-9)
    else:
        assert "column" in message


@pytest.mark.parametrize("name", ["iris", "wine", "diabetes", "breast_cancer", "linnerud"])
def test_clean_data_set_gives_one_result_in_every_library(name, rng):
    frame = getattr(datasets, f"load_{name}")(as_frame=True).frame.sample(frac=1, random_state=rng)
    halves = frame[::2], frame[1::2]
    for convert in pl.from_pandas, pa.table:
        assert ux.mmd2(*map(convert, halves)).value == pytest.approx(ux.mmd2(*halves).value)
