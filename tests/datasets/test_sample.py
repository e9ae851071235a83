import numpy as np

from fundus_audit.datasets import sample
from fundus_audit.datasets.generated import generate_eye
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.selection import DataSettings


def test_the_samples_masks_agree_with_its_grades(find_duplicates, mini):
    sample.write_sample(mini.root, size=96)
    records = list(mini.read().values())
    assert not mini.notes
    for split in ("train", "test"):
        assert {record.grade for record in records if record.split == split} == {0, 1, 2, 3, 4}
    for record in records:
        present = {region for region, area in mini.areas(record).items() if area}
        assert present == {"OD", "MC", *([], ["MA"], ["MA", "HE", "EX", "SE"])[min(record.grade, 2)]}
    assert not find_duplicates(records)


def test_masks_lie_on_what_was_painted():
    healthy, ill = (generate_eye(np.random.default_rng(1), grade, 512) for grade in (0, 3))
    green, unpainted = ill.pixels[..., 1].astype(float), healthy.pixels[..., 1].astype(float)
    change = {name: green[mask].mean() / unpainted[mask].mean() for name, mask in ill.masks.items()}
    assert max(change["MA"], change["HE"]) < 0.8 * change["OD"]
    assert min(change["EX"], change["SE"]) > 1.25 * change["OD"]
    assert unpainted[healthy.masks["OD"]].mean() > 1.4 * unpainted[healthy.masks["MC"]].mean()


def test_no_data_means_the_sample_written_once(tmp_path, monkeypatch):
    written, write = [], sample.write_sample
    monkeypatch.setattr(sample, "user_cache_path", lambda name: tmp_path / name)
    monkeypatch.setattr(
        sample, "write_sample", lambda folder: written.append(folder) or write(folder, 4, size=64)
    )
    first, second = read_dataset(DataSettings()), read_dataset(DataSettings())
    assert first == second
    assert len(written) == 1
    assert "built-in sample" in first.notes[0]
