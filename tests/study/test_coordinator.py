"""Drafts and time on the server, and what the coordinator gets from them."""

import json
import re
import sqlite3
from contextlib import closing

import pandas as pd
import pytest

from fundus_audit.cli import main
from fundus_audit.datasets.mask_references import Absent
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.study.results import read_results

GRADING = {"seconds": 2, "answer": 1, "confidence": 4}


def mark(x, y):
    return {"seconds": 1, "marks": [{"region": "MA", "x": x, "y": y}]}


def test_late_and_repeated_reports_change_nothing_and_the_latest_window_holds_the_draft(create, connect):
    folder = create()
    client = connect(folder)

    def report(viewing, seconds, revision=0, **draft):
        content = {"seconds": seconds, "revision": revision, "draft": draft or None}
        return client.post(f"cases/0/viewings/{viewing}", json=content).raise_for_status().json()

    for sent in ((0, 0, {}), (3, 2, {"note": "new"}), (1, 1, {"note": "old"}), (3, 0, {})):
        report("a", *sent[:2], **sent[2])
    assert report("b", 0) == {"current": True, "draft": {"note": "new"}}
    assert not report("a", 3.5, 3, note="too late")["current"]
    assert report("c", 0)["draft"] == {"note": "new"}
    assert all(client.post("cases/0", json=GRADING | {"viewing": "c"}).is_success for _ in range(2))
    assert client.post("cases/0", json=GRADING | {"viewing": "a"}).status_code == 409
    assert not report("c", 9)["current"]
    assert read_results(folder).gradings[["seconds", "interrupted"]].to_numpy().tolist() == [[5.5, True]]


def test_status_and_analysis_say_who_did_what_and_what_was_interrupted(create, connect, tmp_path, capsys):
    folder = create("--readers=ann,bob,cy", "--arms=H", "--right=2", "--annotate=1", "--model=cnn")
    client = connect(folder)
    client.post("cases/0/viewings/a", json={"seconds": 30})
    for position, seconds in enumerate((2, 1, 4)):
        client.post(f"cases/{position}", json=GRADING | {"seconds": seconds})
    capsys.readouterr()
    main(["study", "status", str(folder)])
    assert re.search(r"ann +3 of 3 +0 of 1 +20\d\d-.*\n +bob +0 of 3 +0 of 1 +never", capsys.readouterr().out)

    main(["study", "analyse", str(folder), "--without=cy", f"--out={tmp_path}/analysis"])
    grading = json.loads((tmp_path / "analysis/summary.json").read_bytes())["grading"]
    (plain,) = grading["plain"]
    assert (plain["interrupted"], plain["seconds"]["median"], plain["uninterrupted_seconds"]["mean"]) == (
        1,
        4,
        2.5,
    )
    assert grading["uninterrupted_time"]["overall"][0]["means"][0]["mean"] == pytest.approx(2)
    page = (tmp_path / "analysis/report.html").read_text()
    assert all(words in page for words in ("output of cnn", "binary scale: No DR, DR", "Left out: cy"))


def test_no_command_writes_over_anothers_output(create, connect, run, tmp_path):
    folder = create()
    connect(folder).post("cases/0", json=GRADING)
    for command, name in (("analyse", "report.html"), ("analyse", "summary.json"), ("export", "marks.csv")):
        (out := tmp_path / name.replace(".", "-")).mkdir()
        (out / name).write_text("{}")
        with pytest.raises(SystemExit, match="another --out"):
            main(["study", command, str(folder), f"--out={out}"])
        assert [file.read_text() for file in out.iterdir()] == ["{}"]
    with pytest.raises(SystemExit, match="another command's results"):
        main(["study", "analyse", str(folder), f"--out={run}"])


def test_an_export_is_current_and_its_consensus_waits_for_every_reader(create, connect, tmp_path):
    folder, out = create("--readers=ann,bob", "--arms=none", "--annotate=1"), tmp_path / "answers"

    def export(*flags):
        main(["study", "export", str(folder), f"--out={out}", *flags])
        return {file.stem: pd.read_csv(file).dropna(subset="x") for file in out.iterdir()}

    connect(folder).post("cases/0", json=mark(0.5, 0.5))
    assert export().keys() == {"marks", "points-union"}
    assert export("--without=ann") == {}
    connect(folder, "bob").post("cases/0", json=mark(0.51, 0.5))
    assert {name: len(rows) for name, rows in export().items()} == {
        "marks": 2,
        **{f"points-{rule}": 1 for rule in ("union", "majority", "intersection")},
    }


def test_exported_points_survive_a_click_on_the_surround_and_a_name_like_a_formula(
    create, connect, run, tmp_path
):
    folder = create("--arms=none", "--annotate=1")
    with closing(sqlite3.connect(folder / "study.sqlite")) as database, database:
        database.execute("UPDATE cases SET image_id = '-12'")
    connect(folder).post("cases/0", json=mark(0.01, 0.01))
    main(["study", "export", str(folder), f"--out={tmp_path}/answers"])
    (tmp_path / "eyes").mkdir()
    (tmp_path / "eyes/-12.jpg").write_bytes(next((run.parent / "photographs").iterdir()).read_bytes())
    settings = DataSettings(data=tmp_path / "eyes", points=tmp_path / "answers/points-union.csv")
    assert read_dataset(settings).records[0].masks["MA"] == Absent()


def test_the_review_is_right_or_wrong_on_the_readers_scale(create, connect):
    folder = create("--model=cnn", "--arms=none", "--review=1")
    with closing(sqlite3.connect(folder / "study.sqlite")) as database, database:
        database.execute(
            "UPDATE cases SET truth = 1, model_prediction = 1, model_correct = 0"
        )  # severe for mild
    connect(folder).post("cases/0", json={"seconds": 1, "structures": []})
    assert read_results(folder).reviews["model_correct"].tolist() == [1]
