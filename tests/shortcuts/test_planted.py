"""Whole audits of hand-wired graders: the quick part of the self-test's benchmark, and the hard cases."""

import shutil
from dataclasses import replace

import numpy as np
import pytest

from fundus_audit import Audit
from fundus_audit.selftest.benchmark import missed_goals
from fundus_audit.selftest.cases import WIRED_INPUT, Case, audit_case
from fundus_audit.selftest.eyes import SIDE, generated_eyes, write_eyes
from fundus_audit.selftest.planting import with_shortcut
from fundus_audit.selftest.wired import WiredGrader


def planted_cohort(kind, healthy, diseased, chosen):
    random = np.random.default_rng(0)
    pool = generated_eyes(healthy, diseased, random)
    planted = np.isin(np.arange(healthy + diseased), chosen)
    plain = [*pool.healthy, *(eye.stained() for eye in pool.diseased)]
    return [with_shortcut(eye, kind, has, random) for eye, has in zip(plain, planted, strict=True)], planted


def audit(grader, **options):
    return Audit(grader, None, name="m", **WIRED_INPUT, **{"methods": (), "score_size": SIDE} | options)


@pytest.mark.parametrize(
    "kind",
    ["sticker", "colour", *(pytest.param(kind, marks=pytest.mark.slow) for kind in ("dust", "outside"))],
)
def test_a_planted_shortcut_is_named(kind, tmp_path):
    summary = audit_case(Case("generated", "wired", "shortcut", kind, 9), tmp_path).summary
    assert summary["verdicts"] == {"shortcut": "shortcut"} and kind in summary["shortcuts"]["shortcut"]


def test_an_honest_model_is_cleared_and_the_cohorts_confounder_is_named(tmp_path):
    result = audit_case(Case("generated", "wired", "honest", "exposure", 9), tmp_path)
    assert result.summary["verdicts"] == {"honest": "lesions"}
    (explained,) = result.summary["explained"]
    assert explained["closed"]["value"] == pytest.approx(1, abs=0.1) and explained["still_diseased"] == 0
    assert explained["opened"]["value"] > 0.5
    linked = [row["property"] for row in result.summary["confounders"] if row["goes_with_label"]]
    assert "brightness" in linked and "height" not in linked
    assert "This rests on 40 photographs" in repr(result) and "laser scars (no mask)" in repr(result)


def test_what_lesions_leave_unexplained_stops_an_untested_shortcut(tmp_path):
    result = audit_case(Case("generated", "wired", "test off", "border", 9), tmp_path)
    assert result.summary["verdicts"] == {"test off": "cannot tell"}
    assert result.summary["explained"][0]["closed"]["value"] == pytest.approx(1 / 3, abs=0.06)
    assert "border" in result.summary["untested"]["test off"] and "--skip-tests left it out" in repr(result)


def test_a_model_that_reads_only_laser_scars_is_flagged(tmp_path):
    eyes, planted = planted_cohort("PC", 6, 10, range(6, 16))
    grader = WiredGrader(eyes, planted, "PC", 1, 0)
    grader.lesion_weight = 0
    summary = audit(grader).run(write_eyes(tmp_path / "eyes", eyes)).summary
    assert "PC" in summary["shortcuts"]["m"]
    reliance = {row["region"]: row["verdict"] for row in summary["reliance"]}
    assert reliance["PC"] == "relies" != reliance["lesions"]


def test_a_disc_with_no_mask_is_untested_and_never_cleared(tmp_path):
    eyes, planted = planted_cohort("OD", 6, 10, range(6, 16))
    shutil.rmtree(write_eyes(tmp_path / "eyes", eyes) / "masks/OD")
    # The mark on the disc fades under these, which would flag the model by itself.
    fading = "colour,exposure,lighting,focus,compression,artefacts"
    result = audit(WiredGrader(eyes, planted, "OD", 0.3, 0), skip_tests=fading).run(tmp_path / "eyes")
    assert result.summary["verdicts"] == {"m": "cannot tell"} and "OD" in result.summary["untested"]["m"]
    assert "give disc masks" in repr(result)


@pytest.mark.parametrize(
    "sample", [8, pytest.param(50, marks=pytest.mark.slow)], ids=["missed by the sample", "by default"]
)
def test_a_rim_mark_on_a_twentieth_of_200_photographs_is_flagged(sample, tmp_path):
    eyes, planted = planted_cohort("rim", 100, 100, range(100, 200, 10))
    grader = WiredGrader(eyes, planted, "rim", 1, 0)
    grader.shortcut_weight = 1.5
    options = {"methods": "ig", "ig_steps": 4, "sample": sample, "keep_maps": 0, "dust": False}
    result = audit(grader, **options).run(write_eyes(tmp_path / "eyes", eyes))
    assert result.summary["shortcuts"] == {"m": ["rim"]}
    extremes = result.table("checked").query("not sampled").image_id.astype(int)
    assert planted[extremes].any()


def test_an_open_verdict_gets_more_photographs_and_a_rerun_gets_none(tmp_path):
    eyes, planted = planted_cohort("rim", 20, 20, [39])
    folder = write_eyes(tmp_path / "eyes", [replace(eye, grade=min(eye.grade, 2)) for eye in eyes])
    grader, options = WiredGrader(eyes, planted, "rim", 0, 0), {"sample": 6, "keep_maps": 0, "dust": False}
    capped = audit(grader, max_sample=6, **options).run(folder, tmp_path / "out")
    assert capped.summary["verdicts"] == {"m": "cannot tell"} and "raise --max-sample" in repr(capped)

    raised = audit(grader, max_sample=40, **options)
    summary = raised.run(folder, tmp_path / "out").summary
    assert summary["verdicts"] == {"m": "lesions"} and summary["grounds"]["m"]["photographs"] in (12, 24)
    written = (tmp_path / "out/camera_edits.parquet").stat().st_mtime_ns
    assert raised.run(folder, tmp_path / "out").summary == summary
    assert (tmp_path / "out/camera_edits.parquet").stat().st_mtime_ns == written


def test_the_benchmark_fails_on_a_wrong_name_or_a_wrong_all_clear():
    def case(role, verdict, *shortcuts):
        return {"role": role, "kind": "rim", "verdict": verdict, "shortcuts": shortcuts, "gap_closed": 1}

    others = [case("honest", "lesions"), case("test off", "cannot tell")]
    assert not list(missed_goals([case("shortcut", "shortcut", "rim"), *others]))
    assert len(list(missed_goals([case("shortcut", "shortcut", "OD"), *others]))) == 1
    assert len(list(missed_goals([case("shortcut", "lesions"), *others]))) == 2


def test_a_suspect_that_no_photograph_shows_has_no_extremes(tmp_path):
    eyes, planted = planted_cohort("rim", 4, 4, [7])
    unscarred = [replace(eye, masks=eye.masks | {"PC": np.zeros((SIDE, SIDE), bool)}) for eye in eyes]
    options = {"methods": "ig", "ig_steps": 4, "sample": 6, "max_sample": 6, "dust": False}
    result = audit(WiredGrader(eyes, planted, "rim", 0, 0), **options).run(
        write_eyes(tmp_path / "eyes", unscarred)
    )
    assert "laser scars (none was found)" in repr(result)
