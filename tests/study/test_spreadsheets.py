import csv

import pandas as pd
import pytest

from fundus_audit.pages.spreadsheets import write_csv


def cells(frame, path):
    write_csv(frame, path)
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\r\n=1"])
def test_a_formula_stays_text_in_a_cell_and_in_a_header(text, tmp_path):
    assert cells(pd.DataFrame({text: [text]}), tmp_path / "a.csv") == [[f"'{text}"], [f"'{text}"]]


def test_ordinary_text_and_numbers_are_unchanged(tmp_path):
    frame = pd.DataFrame(
        {"name": ['Müller, "K"', "a\rb"], "x": [-1.5, None], "grade": pd.array([None, -2], dtype="Int64")}
    )
    assert cells(frame, tmp_path / "a.csv")[1:] == [['Müller, "K"', "-1.5", ""], ["a\rb", "", "-2"]]
