"""Small jobs in this process: what a second run of the same command does, and what it leaves alone."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fundus_audit import Audit
from fundus_audit.cli import main
from fundus_audit.engine import opening
from fundus_audit.engine.ledger import Ledger
from fundus_audit.engine.tables import IMAGES
from fundus_models.errors import InputError

QUICK = {"methods": "gradcam", "score_size": 96, "sample": 6, "keep_maps": 6}


@pytest.fixture
def data(eyes, tmp_path):
    return shutil.copytree(eyes, tmp_path / "data")


@pytest.fixture
def audit(small_model):
    return Audit(small_model, None, **QUICK)


@pytest.fixture
def opened(monkeypatch):
    """The names of the photographs that the stages open."""
    names, real = [], opening.PhotographFile
    monkeypatch.setattr(
        opening,
        "PhotographFile",
        lambda path, bits: names.append(path.rpartition("/")[2]) or real(path, bits),
    )
    return names


def by_id(result, name):
    return result.table(name).sort_values("image_id", kind="stable", ignore_index=True)


def test_a_rerun_does_failed_mended_and_added_photographs_and_nothing_else(
    small_model, data, tmp_path, opened
):
    audit = Audit(small_model, None, **QUICK, checks=False)
    whole = (data / "p01_left.jpg").read_bytes()
    (data / "p01_left.jpg").write_bytes(whole[:900])
    (data / "broken.jpg").write_bytes(b"not a photograph")
    added = (data / "p03_left.jpg").rename(tmp_path / "p03_left.jpg")
    assert audit.run(data, tmp_path / "out").summary["photographs"] == {"ok": 18, "failed": 2, "filtered": 0}

    (data / "p01_left.jpg").write_bytes(whole)
    added.rename(data / added.name)
    shutil.copy(data / "p05_left.jpg", data / "p02_left.jpg")
    opened.clear()
    again = audit.run(data, tmp_path / "out")
    # One at the end of a ranking is opened again for its picture.
    assert set(opened) == {"broken.jpg", "p01_left.jpg", "p02_left.jpg", "p03_left.jpg"}
    fresh = audit.run(data)
    pd.testing.assert_frame_equal(again.predictions, fresh.predictions, atol=1e-5)
    pd.testing.assert_frame_equal(by_id(again, "scores"), by_id(fresh, "scores"), atol=1e-4)
    assert again.summary["photographs"] == {"ok": 20, "failed": 1, "filtered": 0}

    (data / "broken.jpg").unlink()
    opened.clear()
    assert audit.run(data, tmp_path / "out").summary["photographs"]["failed"] == 0 and not opened


def test_added_photographs_join_the_sample_behind_the_verdict(audit, data, tmp_path):
    def sample(result):
        return set(
            result.table("interventions")
            .merge(result.table("checked").query("sampled"), on="image_id")
            .image_id
        )

    later = [path.rename(tmp_path / path.name) for path in sorted(data.glob("*.jpg"))[10:]]
    first = sample(audit.run(data, tmp_path / "out"))
    for path in later:
        path.rename(data / path.name)
    again, fresh = audit.run(data, tmp_path / "out"), audit.run(data)
    assert sample(again) == sample(fresh) != first


def test_an_added_camera_is_surveyed_for_dust(audit, data, tmp_path):
    def add_camera(side):
        for path in sorted(data.glob("p*.jpg")):
            pixels = np.array(Image.open(path).resize((side, side)))
            pixels[90:96, 120:126] //= 2
            Image.fromarray(pixels).save(tmp_path / "dusty" / f"{side}{path.name}", quality=95)
        cameras = audit.run(tmp_path / "dusty", tmp_path / "out").table("cameras")
        return {camera.width: len(camera.spots) for camera in cameras.itertuples()}

    (tmp_path / "dusty").mkdir()
    assert add_camera(300) == {300: 1}
    assert add_camera(320) == {300: 1, 320: 1}


def test_a_changed_grade_or_mask_redoes_its_photograph(small_model, data, tmp_path, opened):
    audit = Audit(small_model, None, **QUICK, checks=False)
    audit.run(data, tmp_path / "out")
    Image.new("1", (256, 256)).save(data / "masks/HE/p02_left.png")
    labels = data / "labels.csv"
    labels.write_text(labels.read_text().replace("p01_right,0", "p01_right,4"))
    opened.clear()
    result = audit.run(data, tmp_path / "out")
    assert set(opened) == {"p01_right.jpg", "p02_left.jpg"}
    assert result.predictions.set_index("image_id").truth["p01_right"] == 4
    assert result.scores.query("image_id == 'p02_left' and region == 'HE'").status.tolist() == ["empty_mask"]


def test_other_photographs_do_not_replace_a_finished_run(audit, data, eyes, tmp_path):
    before = audit.run(data, tmp_path / "out").summary
    with pytest.raises(
        InputError, match=r"20 photographs that are no longer in the run, such as .*p01_left.jpg"
    ):
        audit.run(eyes, tmp_path / "out")
    with pytest.raises(InputError, match="17 photographs"):
        audit.run(data, tmp_path / "out", limit=3)
    assert json.loads((tmp_path / "out/summary.json").read_bytes()) == before


@pytest.mark.parametrize("stage", ["PhotographFile", "Rows"], ids=["prepare", "score"])
def test_one_photographs_exception_is_one_row_and_is_retried(audit, data, tmp_path, monkeypatch, stage):
    real = getattr(opening, stage)

    def flaky(name, *others):
        if "p02_left" in name:
            raise OSError("Stale file handle")
        return real(name, *others)

    with monkeypatch.context() as patched:
        patched.setattr(opening, stage, flaky)
        images = audit.run(data, tmp_path / "out").images.set_index("image_id")
    assert images.reason.dropna().to_dict() == {"p02_left": "OSError: Stale file handle"}
    assert set(audit.run(data, tmp_path / "out").images.status) == {"ok"}


def test_a_failed_check_is_reported_and_retried(audit, data, tmp_path, monkeypatch):
    with monkeypatch.context() as patched:
        patched.setattr("fundus_audit.audit.analyses.curves.plan", lambda *_: 1 / 0)
        result = audit.run(data, tmp_path / "out")
        assert "The checks failed on 6 photographs (ZeroDivisionError" in repr(result)
    result = audit.run(data, tmp_path / "out")
    assert "failed" not in repr(result) and result.table("curves").image_id.nunique() == 6


def test_a_join_that_is_cut_short_loses_and_repeats_nothing(audit, data, tmp_path, monkeypatch):
    expected = by_id(audit.run(data, tmp_path / "out"), "scores")
    os.utime(data / "p01_left.jpg")
    read = Ledger.read
    with monkeypatch.context() as patched, pytest.raises(ZeroDivisionError):
        patched.setattr(Ledger, "read", lambda self, table: 1 / 0 if table is IMAGES else read(self, table))
        audit.run(data, tmp_path / "out")
    pd.testing.assert_frame_equal(by_id(audit.run(data, tmp_path / "out"), "scores"), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("changed", "message"), [("device", "begun on other"), ("version", "other made this run")]
)
def test_another_device_or_version_does_not_add_to_a_run(audit, data, tmp_path, changed, message):
    before = audit.run(data, tmp_path / "out").scores
    record = tmp_path / "out/run.json"
    record.write_text(json.dumps(json.loads(record.read_bytes()) | {changed: "other"}))
    assert audit.run(data, tmp_path / "out").scores.equals(before)
    os.utime(data / "p01_left.jpg")
    with pytest.raises(InputError, match=message):
        audit.run(data, tmp_path / "out")


def test_a_name_that_is_not_utf8_is_one_ordinary_row(audit, eyes, tmp_path, capsys):
    (data := tmp_path / "data").mkdir()
    shutil.copy(eyes / "p01_left.jpg", data / os.fsdecode(b"M\xfcller_left.jpg"))
    (data / os.fsdecode(b"empty\xe9.jpg")).touch()
    images = audit.run(data).images
    assert images[["image_id", "status"]].to_numpy().tolist() == [
        [r"M\xfcller_left", "ok"],
        [r"empty\xe9", "failed"],
    ]
    main(["check-data", f"--data={data}", f"--out={tmp_path}/checked"])
    main(["segment", f"--data={data}", "--max-failed=1", "--export-masks", f"--out={tmp_path}/masks"])
    assert r"such as empty\xe9: the file is empty" in capsys.readouterr().out


def test_a_misspelt_column_is_an_error():
    with pytest.raises(KeyError, match="no column 'staus'"):
        IMAGES.of([{"status": "ok"}, {"staus": "ok"}])


def test_every_way_in_gives_a_model_the_same_outputs(small_model, eyes, tmp_path):
    """The photographs are large enough for the JPEG decoder to have a choice of scales."""
    (data := tmp_path / "data").mkdir()
    for name in ("p02_left", "p04_left"):
        large = np.asarray(Image.open(eyes / f"{name}.jpg").resize((2400, 2400)), int)
        grainy = large + np.random.default_rng(0).integers(-20, 20, large.shape) * (large > 20)
        Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(data / f"{name}.jpg")
    shutil.copy(eyes / "labels.csv", data)
    explain = ["explain", "--methods=gradcam"]
    commands = [
        ["evaluate"],
        [*explain, "--segmenter=none", "--score-size=2048"],
        [*explain, "--model=starter-bagnet"],
    ]
    expected = Audit(small_model, None, methods=()).run(data).predictions.outputs
    for number, command in enumerate(commands):
        main([*command, f"--model={small_model}", f"--data={data}", f"--out={tmp_path}/{number}"])
        found = pd.read_parquet(tmp_path / f"{number}/predictions.parquet").query("model == 'small'").outputs
        np.testing.assert_allclose(np.stack(found), np.stack(expected), rtol=1e-5, atol=1e-7)


def test_a_small_job_needs_no_ray_and_the_api_leaves_its_process_as_it_was(small_model, eyes, tmp_path):
    code = f"""if True:
        import ctypes, os, sys
        import cv2, timm, torch, sklearn
        from fundus_audit import Audit
        from fundus_audit.cli import main

        class Heap(ctypes.Structure):
            _fields_ = [(f"field{{number}}", ctypes.c_int) for number in range(10)]

        def state():
            libc = ctypes.CDLL(None)
            libc.mallinfo.restype = Heap
            mappings = libc.mallinfo().field3
            block = bytearray(2**27)
            own_mapping = libc.mallinfo().field3 > mappings
            return dict(os.environ), torch.get_num_threads(), cv2.getNumThreads(), own_mapping

        torch.set_num_threads(3)
        before = state()
        Audit({str(small_model)!r}, None, methods="gradcam").run({str(eyes)!r}, limit=4).summary
        assert state() == before and before[-1]
        sys.modules["ray"] = None
        main(["evaluate", "--model={small_model}", "--data={eyes}", "--out={tmp_path}/out"])
        import fundus_audit.engine.tracking
        assert dict(os.environ) == before[0]
    """
    environment = {k: v for k, v in os.environ.items() if not k.startswith("MLFLOW")} | {"DO_NOT_TRACK": "1"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
