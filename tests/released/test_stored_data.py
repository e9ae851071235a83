"""What release 0.1.0 wrote opens whole. write_archive.py made the archive."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient

from fundus_audit import Audit
from fundus_audit.cli import main
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.assignment import describe_photographs
from fundus_audit.study.database import Study
from fundus_audit.study.results import read_results
from fundus_audit.study.server import build_app


@pytest.fixture
def released(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("0.1.0.zip"), tmp_path)
    return tmp_path


def as_if_never_moved(run, eyes):
    """A run records a digest of its photographs' paths and times, which unpacking has changed."""
    record, now = (
        json.loads((run / "run.json").read_bytes()),
        describe_photographs(read_dataset(DataSettings(data=eyes)).records),
    )
    assert record["settings"]["photographs"]["labels"] == now["labels"]
    record["settings"]["photographs"] = now
    (run / "run.json").write_text(json.dumps(record))


def test_a_bundle_gives_the_same_outputs_and_its_audit_the_same_figures(released):
    result = Audit(released / "bundle", None, score_size=64).run(released / "eyes")
    then = pd.read_parquet(released / "evaluate/predictions.parquet")
    np.testing.assert_allclose(np.stack(result.predictions.outputs), np.stack(then.outputs), atol=1e-5)
    for name in ("scores", "lesion_sizes", "clinical", "boxes", "localisation"):
        ours, theirs = result.table(name), pd.read_parquet(released / f"explain/{name}.parquet")
        order = [column for column in theirs if theirs[column].dtype.kind != "f"]
        shared = [column for column in theirs if "share" in column or column in order]
        ours, theirs = (table.sort_values(order, ignore_index=True)[shared] for table in (ours, theirs))
        pd.testing.assert_frame_equal(ours, theirs, rtol=0.01, atol=1e-4)


def test_a_finished_audit_is_reported_and_logged_again_without_being_changed(released, capsys):
    run = released / "explain"
    as_if_never_moved(run, released / "eyes")
    before = {path: path.read_bytes() for path in run.iterdir()}
    main(["report", str(run)])
    page = (run / "report.html").read_text()
    assert all(
        title in page
        for title in ("holds 6 photographs", "Integrated Gradients", "Evidence boxes", "Gallery")
    )
    flags = [f"--data={released}/eyes", f"--model={released}/bundle", "--segmenter=none", "--score-size=64"]
    main(["explain", *flags, f"--out={run}"])
    assert "Every photograph is already done" in capsys.readouterr().out
    assert all(path.read_bytes() == content for path, content in before.items())
    main(["report", str(run), f"--case={pd.read_parquet(run / 'images.parquet').image_id[0]}"])
    with pytest.raises(SystemExit, match=r"0\.1\.0 made this run, so this version cannot add to it"):
        main(["explain", *flags, "--limit=3", f"--out={run}"])


def test_stored_masks_serve_a_new_audit(released):
    flags = [f"--data={released}/eyes", f"--model={released}/bundle", "--predict=all", "--methods=evidence"]
    main(["explain", *flags, f"--segmenter={released}/segment", "--no-checks", f"--out={released}/new"])
    stored = pd.read_parquet(released / "segment/masks.parquet").query("region == 'OD'")
    scored = pd.read_parquet(released / "new/scores.parquet").query(
        "region == 'OD' and mask_source == 'predicted'"
    )
    both = stored.merge(scored, on="image_id")
    assert len(both) == 6 and both.attribution_share_chance.tolist() == pytest.approx(
        both.area_share.tolist(), rel=0.02
    )


def test_a_study_keeps_every_answer(released):
    results = read_results(released / "study", ())
    assert (len(results.marks), len(results.reviews)) == (2, 2) and results.reviews.OD.all()
    main(["study", "analyse", f"--data={released}/study", f"--out={released}/analysis"])
    assert json.loads((released / "analysis/summary.json").read_bytes())["annotation"]["answers"] == 2
    main(["study", "status", str(released / "study")])
    with Study(released / "study") as study:
        assert study.version == 1
        client = TestClient(build_app(study), next(iter(study.links("http://testserver").values())))
        assert study.version == 2 and client.get("state").json()["tasks"][0]["done"] > 0
    served = read_results(released / "study", ())
    assert served.marks.equals(results.marks) and served.reviews.equals(results.reviews)
