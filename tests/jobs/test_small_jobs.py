"""Jobs through the command line that are too small to need a cluster."""

import json
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fundus_audit.cli import main
from fundus_audit.engine.folder import claim_run

QUICK = ["--score-size=96", "--workers=1", "--threads=1", "--no-dust"]


def run(*arguments):
    main(list(map(str, arguments)))


def summary(out):
    return json.loads((out / "summary.json").read_bytes())


@pytest.mark.parametrize("reverse", [pytest.param(False, marks=pytest.mark.slow), True])
def test_your_own_maps(eyes, tmp_path, capsys, reverse):
    for path in (eyes / "masks/HE").iterdir():
        values = np.asarray(Image.open(path).convert("L").resize((64, 64), Image.Resampling.BOX)) / 255
        np.save(tmp_path / path.stem, (1 - values if reverse else values)[None] + 1e-3)
    (tmp_path / "p01_left.npy").unlink()
    Image.new("RGB", (8, 8), "red").save(tmp_path / "p01_left.png")
    (tmp_path / "p01_right.npy").unlink()
    run(
        "score", "--data", eyes, "--heatmaps", tmp_path, "--segmenter=none", *QUICK, "--out", tmp_path / "out"
    )
    (haemorrhages,) = (row for row in summary(tmp_path / "out")["regions"] if row["region"] == "HE")
    assert haemorrhages["measures"]["attribution_share"]["verdict"] == (
        "below chance" if reverse else "above chance"
    )
    assert ("polarity" in capsys.readouterr().out) == reverse
    reasons = pd.read_parquet(tmp_path / "out/images.parquet").reason.dropna().tolist()
    assert "colour scale" in reasons[0] and reasons[1:] == ["it has no heatmap"]


def test_a_second_annotator(eyes, tmp_path):
    second = shutil.copytree(eyes / "masks", tmp_path / "second")
    for path in (second / "EX").iterdir():
        Image.new("1", (256, 256)).save(path)
    run("evaluate", "--data", eyes, "--annotator", second, "--workers=1", "--out", tmp_path / "out")
    regions = summary(tmp_path / "out")["regions"]
    assert (
        regions["HE"]["dice"]["value"],
        regions["HE"]["lesion_f1"]["value"],
        regions["EX"]["dice"]["value"],
    ) == (1, 1, 0)


def test_too_many_failures_are_an_error_and_a_second_job_is_refused(eyes, tmp_path):
    (tmp_path / "data").mkdir()
    for name in ("a", "b"):
        (tmp_path / "data" / f"{name}.jpg").touch()
        np.save(tmp_path / "data" / name, np.ones((4, 4)))
    flags = [
        "score",
        "--data",
        tmp_path / "data",
        "--heatmaps",
        tmp_path / "data",
        "--segmenter=none",
        *QUICK,
        "--out",
    ]
    with pytest.raises(SystemExit, match="2 of 2 photographs failed, such as a: the file is empty"):
        run(*flags, tmp_path / "out")
    with claim_run(tmp_path / "busy", "score", {}), pytest.raises(SystemExit, match="Another job is writing"):
        run(*flags, tmp_path / "busy")


def test_a_relative_sqlite_path_gives_one_store(eyes, small_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///tracked.db")
    run("evaluate", "--data", eyes, "--limit=2", "--model", small_model, "--workers=1", "--out=runs/a")
    assert list(tmp_path.rglob("*.db")) == [tmp_path / "tracked.db"]
    with closing(sqlite3.connect("tracked.db")) as store:
        assert store.execute("SELECT status FROM runs").fetchall() == [("FINISHED",)]


def test_stored_masks_serve_two_models_and_the_run_is_in_mlflow(eyes, small_model, tmp_path, capsys):
    from mlflow import MlflowClient

    data = ["--data", eyes, "--limit=6"]
    run("segment", *data, "--export-masks", "--workers=1", "--out", tmp_path / "masks")
    exported = sorted((tmp_path / "masks/masks/OD").iterdir())
    found, planted = (
        np.array([Image.open(folder / path.name) for path in exported])
        for folder in (exported[0].parent, eyes / "masks/OD")
    )
    assert len(found) == 6 and (found & planted).sum() / (found | planted).sum() > 0.6

    flags = [
        "explain",
        *data,
        *QUICK,
        "--model",
        small_model,
        "--model=starter-bagnet",
        "--segmenter",
        tmp_path / "masks",
    ]
    flags += ["--methods=gradcam,evidence", "--predict=all", "--no-checks", "--out", tmp_path / "audit"]
    run(*flags)
    assert "Starting 6 of 6 photographs in this process" in capsys.readouterr().out
    found = summary(tmp_path / "audit")
    assert {row["between"] for row in found["comparisons"]} == {"model", "method", "mask_source"}
    assert {row["model"] for row in found["localisation"]} == {"small", "starter-bagnet"}
    assert {row["region"] for row in found["agreement"]} >= {"retina", "vessels"}

    run(*flags)
    assert "Starting" not in capsys.readouterr().out
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("explain").experiment_id])
    assert sorted(each.info.run_name for each in runs) == ["audit", "audit: small", "audit: starter-bagnet"]
    assert all(each.data.metrics["photographs/ok"] == 6 for each in runs)
