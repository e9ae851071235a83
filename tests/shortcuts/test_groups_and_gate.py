"""--by and --fail-on, through the command line."""

import json
import shutil

import pandas as pd
import pytest

from fundus_audit import Audit
from fundus_audit.audit.label_columns import groups
from fundus_audit.cli import main
from fundus_models.errors import InputError

QUICK = ["--segmenter=none", "--methods=gradcam", "--score-size=96", "--no-dust"]
SITE = "<b>North</b>"


@pytest.fixture(scope="module")
def sites(eyes, tmp_path_factory):
    folder = shutil.copytree(eyes, tmp_path_factory.mktemp("sites") / "eyes")
    labels = pd.read_csv(folder / "labels.csv").sort_values("image")
    labels["Clinic Site"] = [SITE] * 10 + ["South", " south"] * 5
    labels["Age"] = range(40, 60)
    labels.to_csv(folder / "labels.csv", index=False, sep=";")
    return folder


def exit_code(*arguments):
    try:
        main(list(map(str, arguments)))
    except SystemExit as stop:
        return stop.code
    return 0


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["F", "f", "M", ""], ["F", "F", "M", "not given"]),
        (["1", "1.0", "2"], ["1", "1", "2"]),
        (list(map(str, range(15))), ["0 to 4"] * 5 + ["5 to 9"] * 5 + ["10 to 14"] * 5),
        ([*"abcdefghijk" * 2, "y", "z"], [*"abcdefghijk" * 2, "others", "others"]),
    ],
)
def test_cells_fall_into_groups(cells, expected):
    assert groups(pd.Series(cells)).tolist() == expected


def test_groups_agree_with_the_tables_and_the_gate_follows_the_verdict(sites, small_model, tmp_path, capsys):
    command = ["explain", f"--data={sites}", f"--model={small_model}", *QUICK, f"--out={tmp_path}/out"]
    assert exit_code(*command) == 0
    capsys.readouterr()
    assert exit_code(*command, "--by=clinic_site", "--by=age", "--fail-on=uncleared") == 3
    assert "Running the checks" not in capsys.readouterr().out
    summary = json.loads((tmp_path / "out/summary.json").read_bytes())
    assert exit_code(*command, "--fail-on=shortcut") == 3 * (summary["verdicts"]["small"] == "shortcut")

    cases = pd.read_parquet(tmp_path / "out/predictions.parquet").merge(
        pd.read_parquet(tmp_path / "out/label_columns.parquet"), on="image_id"
    )
    north = cases["Clinic Site"] == SITE
    rows = {row["measure"]: row for row in summary["subgroups"] if row["group"] == SITE}
    assert rows.keys() == {"accuracy", "healthy_score", "lift", "reliance"}
    assert rows["healthy_score"]["estimate"]["value"] == pytest.approx(
        cases.disease_score[north & (cases.truth == 0)].mean()
    )
    difference = rows["accuracy"]["difference"]
    assert difference["value"] == pytest.approx(cases.correct[north].mean() - cases.correct[~north].mean())
    assert difference["low"] <= difference["value"] <= difference["high"]
    named = {row["group"] for row in summary["subgroups"]}
    assert named == {SITE, "South", "40 to 46", "47 to 52", "53 to 59"}

    assert exit_code(*command, "--by=clinic site") == 0
    page = (tmp_path / "out/report.html").read_text()
    assert "&lt;b&gt;North" in page and SITE not in page


def test_a_model_that_was_never_tested_does_not_pass_the_gate(sites, small_model, tmp_path):
    command = ["explain", f"--data={sites}", f"--model={small_model}", "--methods=none", "--segmenter=none"]
    command.append(f"--out={tmp_path}/out")
    assert exit_code(*command, "--limit=3", "--fail-on=shortcut") == 3
    assert "Leave out --no-checks" in str(exit_code(*command, "--no-checks", "--fail-on=shortcut"))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"by": "sex"}, "Choose from .*Clinic Site, Age"), ({"skip_tests": "color"}, "color.*colour")],
)
def test_a_wrong_name_is_refused_with_the_right_ones(sites, small_model, options, message):
    with pytest.raises(InputError, match=message):
        Audit(small_model, None, **options).run(sites)
