import io
import re
import sqlite3

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fundus_audit.cli import main
from fundus_audit.study.cases import pose_question
from fundus_audit.study.database import Study


def trials(folder):
    with Study(folder) as study:
        return study.table("SELECT * FROM trials JOIN cases USING (number) ORDER BY reader, position")


def test_arms_are_stratified_and_rotate_and_share_no_photograph(create):
    table = trials(create("--readers=a,b,c", "--grades=0,1,2", "--annotate=2", "--review=2"))
    graded = table[table["task"].str.startswith("H")]
    assert graded.groupby(["reader", "task", "grade", "model_correct"]).size().tolist() == [1] * 54
    assert not graded.duplicated(["reader", "image_id"]).any()
    assert set(graded.groupby("image_id")["task"].nunique()) == {3}
    assert graded.groupby("reader")["task"].first().tolist() == ["H", "H+AI", "H+XAI"]
    assert set(graded["image_id"]).isdisjoint(table.drop(graded.index)["image_id"])
    assert (table[table["task"] == "annotation"]["grade"] > 0).all()
    assert set(table.groupby("reader")["task"].last()) == {"review"}


def test_without_counterbalancing_everyone_follows_the_papers_order(create):
    table = trials(create("--readers=a,b", "--no-counterbalance", "--arms=h,h+xai"))
    assert table["task"].tolist() == ["H", "H", "H+XAI", "H+XAI"] * 2


def test_the_seed_fixes_cases_and_order_but_not_links(create, links):
    first, again, other = create(), create(), create("--seed=1")
    assert trials(first).equals(trials(again))
    assert trials(first)["image_id"].tolist() != trials(other)["image_id"].tolist()
    assert links(first) != links(again)
    assert first.stat().st_mode & 0o077 == 0


def test_a_five_class_model_is_asked_the_readers_question():
    rows = pd.DataFrame(
        {"truth": [2, 0], "predicted": [0, 0], "confidence": [0.4, 0.9]}
        | {"probabilities": [[0.4, 0.3, 0.3], [0.9, 0.1, 0]]}
    )
    columns = ["truth", "model_prediction", "model_confidence"]
    posed, choices = pose_question(rows, ["no DR", "mild", "moderate"], "binary")
    assert (posed[columns].to_numpy().tolist(), choices) == ([[1, 1, 0.6], [0, 0, 0.9]], ["No DR", "DR"])
    posed, choices = pose_question(rows, ["no DR", "mild", "moderate"], "classes")
    assert (posed[columns].to_numpy().tolist(), len(choices)) == ([[2, 0, 0.4], [0, 0, 0.9]], 3)


def test_the_heatmap_lies_on_what_it_explains(create, connect, spot):
    client = connect(create("--model=cnn", "--arms=H+XAI"))
    plain, heated = (
        np.asarray(Image.open(io.BytesIO(client.get(f"cases/0/{layer}").content)), float)
        for layer in ("photograph", "heatmap")
    )
    opacity = heated[..., 3]
    assert np.median(opacity) == 0
    assert np.argwhere(opacity > 128).mean(axis=0)[::-1] == pytest.approx(spot(plain), abs=4)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--wrong=2", "--grades=1,4"], r"grade 1, model wrong: 4 of 6\n  grade 4, model right: 0 of 3"),
        (["--annotate=99"], "--annotate is 99, but only 18"),
        (["--model=other"], "models: bagnet, cnn"),
        (["--review=1", "--methods=rise"], "no rise heatmaps. Choose from gradcam"),
        (["--readers=a, a"], "'a' is listed twice"),
        (["--arms=none"], "no task"),
    ],
)
def test_an_impossible_design_is_refused_and_leaves_nothing(create, tmp_path, capsys, flags, message):
    with pytest.raises(SystemExit) as stop:
        create(*flags)
    assert re.search(message, f"{stop.value} {capsys.readouterr().err}")
    assert not any(tmp_path.iterdir())


def test_a_study_is_never_overwritten(create):
    with pytest.raises(SystemExit, match="may hold answers"):
        create(f"--out={create()}")


def test_a_newer_or_missing_database_is_refused(create, tmp_path):
    folder = create()
    sqlite3.connect(folder / "study.sqlite").execute("PRAGMA user_version = 99")
    for data, message in ((folder, "format 99"), (tmp_path, "holds no study.sqlite")):
        with pytest.raises(SystemExit, match=message):
            main(["study", "serve", str(data)])
