import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fundus_audit import Audit
from fundus_audit.audit.report.explorer import _rounded
from fundus_audit.audit.report.methods import REFERENCES
from fundus_audit.cli import main
from fundus_audit.engine.folder import claim_run
from fundus_audit.engine.tracking import _safe
from fundus_models.attribution.methods import METHODS


@given(st.text())
def test_mlflow_takes_any_name_once_it_is_made_safe(name):
    from mlflow.utils.validation import _validate_metric_name

    for path in (name, f"../{name}/./bundle/", f"models./tmp//{name}"):
        if path:
            _validate_metric_name(_safe(path))


@given(st.integers(0, 1000), st.sampled_from([0.01, 1, 300]))
def test_rounding_for_the_page_never_swaps_two_photographs(seed, scale):
    values = np.sort(scale * np.random.default_rng(seed).standard_cauchy(400))
    rounded = _rounded(values)
    assert (np.diff(rounded) >= 0).all() and rounded == pytest.approx(values, rel=0.006, abs=0.006)
    assert rounded[-50:] == pytest.approx(values[-50:], abs=1e-6)


def test_every_published_method_can_be_cited():
    assert METHODS.keys() - REFERENCES.keys() == {"activation"}


def test_a_folder_is_private_when_its_run_begins_and_then_left_alone(tmp_path):
    for readers, mode in (("owner", 0o700), ("group", 0o750)):
        (out := tmp_path / readers).mkdir(0o755)
        with claim_run(out, "explain", {}, readers=readers):
            assert out.stat().st_mode & 0o777 == mode
    (out / "images.parquet").touch()
    with claim_run(out, "explain", {}):
        assert out.stat().st_mode & 0o777 == 0o750


def test_a_case_of_an_api_run_gets_its_photograph_unless_that_was_replaced(
    cohort, small_model, tmp_path, capsys
):
    files = [tmp_path / f"{name}.jpg" for name in "ab"]
    for file, source in zip(files, ("p01_left.jpg", "p02_left.jpg"), strict=True):
        file.write_bytes((cohort / source).read_bytes())
    audit = Audit(small_model, None, methods="gradcam", keep_maps=0, checks=False, score_size=64)
    assert audit.run(files, tmp_path / "run").summary["photographs"]["ok"] == 2
    main(["report", str(tmp_path / "run"), "--case=a"])
    assert "without its masks" in capsys.readouterr().out
    assert pd.read_parquet(tmp_path / "run/case_previews.parquet").image_id.tolist() == ["a"]
    files[1].write_bytes(files[0].read_bytes())
    with pytest.raises(SystemExit, match="Cannot show b: its file now holds another photograph"):
        main(["report", str(tmp_path / "run"), "--case=b"])
    assert json.loads((tmp_path / "run/run.json").read_bytes())["cases"] == ["a"]
