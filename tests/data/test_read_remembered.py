"""A model reads its own data as it did, and a file of another form as that file asks."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import emfit

RNG = np.random.default_rng(6)
FRAME = pd.DataFrame({"débit": RNG.integers(1000, 9999, 60).astype(float), "b": RNG.integers(20, 90, 60)})


def workbook():
    with pd.ExcelWriter("own.xlsx") as book:
        (FRAME * 7).to_excel(book, sheet_name="first", index=False)
        FRAME.to_excel(book, sheet_name="second", index=False)
    return "own.xlsx"


def text(content, encoding="utf-8"):
    Path("own.csv").write_bytes(content.encode(encoding))
    return "own.csv"


FORMS = {
    "decimal": (",", lambda: text("débit;b\n" + "".join(f"{a / 1000:.3f};{b:g}\n" for a, b in FRAME.to_numpy()))),
    "sheet": ("second", workbook),
    "encoding": ("mac_roman", lambda: text(FRAME.to_csv(index=False), "mac_roman")),
    "separator": (":", lambda: text(FRAME.to_csv(index=False, sep=":"))),
    "header": (3, lambda: text("1,2\n3,4\n" + FRAME.to_csv(index=False))),
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("option", FORMS)
def test_the_form_answers_only_what_is_open(option):
    value, write = FORMS[option]
    emfit.gmm(write(), 1, **{option: value}).save("model.json")
    model = emfit.load("model.json")
    FRAME.to_csv("clean.csv", index=False)
    expected = emfit.gmm(FRAME, 1).log_likelihood
    assert [model.score(data) for data in (write(), "clean.csv", FRAME)] == approx([expected] * 3)


def test_the_order_of_dates_is_remembered():
    frame = pd.DataFrame({"day": ["02/01/2024", "01/02/2024", "03/01/2024", "04/01/2024"], "x": [1.5, 9, 2, 4]})
    model = emfit.hmm(frame, 1, time="day", date_order="dmy", every="row", transform="diff")
    assert model.score(frame) == approx(model.log_likelihood)
    assert model.score(frame.assign(day=["01/13/2024", "02/01/2024", "01/14/2024", "01/15/2024"])) == approx(
        model.log_likelihood
    )
