import csv
import re

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageColor

from fundus_audit.cli import main
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.sample import write_sample
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.pages.colours import REGION_COLOURS


def test_every_fault_is_listed_before_a_run(tmp_path, capsys):
    data = write_sample(tmp_path / "data", count=10, size=256)
    Image.open(data / "p01_left.jpg").resize((200, 200)).save(data / "=copy.png")
    (data / "p02_left.jpg").write_bytes((data / "p02_left.jpg").read_bytes()[:5000])
    (data / "p03_left.jpg").write_bytes(b"")
    (data / "p04_left.jpg").unlink()
    (data / "train.zip.002").write_bytes(b"PK")
    Image.new("RGB", (256, 256)).save(data / "black.jpg")
    points = tmp_path / "points.csv"
    points.write_text("image,x,y,region\np01_left,9,9,NV\np01_left,19,9,NV\np01_left,99,99,NV")

    main(["check-data", "--data", str(data), "--points", str(points), "--out", str(tmp_path / "out")])

    printed = capsys.readouterr().out
    assert "8 of 11 photographs are usable" in printed
    assert re.search(r"MA \(microaneurysms\) +5 +2 +1\n", printed)
    findings = pd.read_csv(tmp_path / "out/findings.csv").groupby("finding")["item"].agg(" ".join)
    for subject, items in {
        "Photographs that will fail": r"black \(no retina.*p02_left \(cannot be.*p03_left .*empty",
        "Rows of labels.csv whose photograph is missing": "p04_left",
        "Archives": "train.zip.002",
        "Masks that lie mostly outside": r"p01_left \(NV\)",
        "Of those, pairs in different splits": "'=copy = p01_left",
    }.items():
        assert re.fullmatch(f"{items}.*", findings.filter(like=subject).item())
    sheet = np.asarray(Image.open(tmp_path / "out/contact-sheet-1.png"))[60:]
    assert (sheet == ImageColor.getrgb(REGION_COLOURS["HE"])).all(axis=2).sum() > 100


def test_nothing_usable_is_an_error(mini, tmp_path):
    mini.text("a.jpg", "not a photograph")
    with pytest.raises(SystemExit, match="No photograph is usable"):
        main(["check-data", "--data", str(mini.root), "--out", str(tmp_path / "out")])


@pytest.mark.parametrize("out", ["runs/check-data", "."])
def test_its_own_output_is_never_taken_for_photographs(tmp_path, monkeypatch, capsys, out):
    monkeypatch.chdir(write_sample(tmp_path, count=2, size=256))
    (tmp_path / "labels.csv").write_text("image,grade\np01_left,0\np01_right,2")
    (tmp_path / "runs/segment").mkdir(parents=True)
    (tmp_path / "runs/segment/run.json").write_text('{"format_version": 2, "command": "segment"}')
    Image.new("RGB", (9, 9)).save(tmp_path / "runs/segment/masks.jpg")
    for _ in range(2):
        main(["check-data", "--data", ".", "--out", out])
        printed = capsys.readouterr().out
        assert "2 of 2 photographs are usable" in printed and "Nothing is amiss" in printed
        assert "Read labels.csv: image from `image`, grade from `grade`." in printed


def idrid(real_data, part):
    return read_dataset(DataSettings(data=real_data / "idrid", dataset=f"idrid-{part}")).records


def test_real_idrid_has_its_published_counts(real_data):
    for split, counts in {"train": [134, 20, 136, 74, 49], "test": [34, 5, 32, 19, 13]}.items():
        assert (
            np.bincount([r.grade for r in idrid(real_data, "grading") if r.split == split]).tolist() == counts
        )
    records = idrid(real_data, "segmentation")
    files = {region: sum(hasattr(r.masks[region], "path") for r in records) for region in records[0].masks}
    assert files == {"MA": 81, "HE": 80, "EX": 81, "SE": 40, "OD": 81}
    for mask in (records[-1].masks["MA"], records[-1].masks["EX"]):  # a palette file, and the RGBA one
        assert np.array_equal(mask.marked(), np.asarray(Image.open(mask.path).convert("RGB"))[..., 0] > 0)


def test_real_idrid_has_its_68_repeats_and_no_others(find_duplicates, real_data):
    with (real_data / "idrid-duplicates.csv").open() as file:
        known = {
            frozenset(str(real_data / "idrid" / name) for name in row) for row in list(csv.reader(file))[1:]
        }
    pairs = find_duplicates(idrid(real_data, "segmentation") + idrid(real_data, "grading"))
    assert len(known) == 68
    assert {frozenset((a.path, b.path)) for a, b in pairs} == known
