import base64

import numpy as np
import pytest
from PIL import Image

from fundus_audit.datasets.generated import generate_eye
from fundus_models.errors import InputError
from fundus_models.imaging.fingerprint import fingerprint, matches
from fundus_models.imaging.photograph import load_photograph


def taken(image, path, at_least=None):
    image.save(path)
    return fingerprint(load_photograph(str(path), at_least))


def test_copies_match_and_other_eyes_do_not(tmp_path, eye):
    wide = Image.fromarray(np.pad(eye, ((0, 0), (80, 120), (0, 0))))
    copies = [
        taken(wide, tmp_path / "a.jpg"),
        taken(wide.resize((1800, 1200)), tmp_path / "a.jpg", at_least=140),
        taken(wide.resize((300, 200)), tmp_path / "a.jpg"),
        taken(wide.resize((256, 256)), tmp_path / "a.jpg"),
        taken(wide.crop((88, 50, 472, 350)), tmp_path / "a.png"),
        taken(wide.point(lambda level: 0.8 * level), tmp_path / "a.png"),
    ]
    eyes = (generate_eye(np.random.default_rng(seed), 0, 200).pixels for seed in range(1, 20))
    others = [taken(Image.fromarray(pixels), tmp_path / "b.bmp") for pixels in eyes]
    assert matches([taken(wide, tmp_path / "a.png")], copies + others) == [(0, j) for j in range(len(copies))]
    assert matches(others, others) == [(i, i) for i in range(len(others))]


def test_the_index_finds_planted_pairs_among_thousands():
    rng = np.random.default_rng(0)
    a, b = rng.integers(256, size=(2, 5000, 164), dtype=np.uint8)
    planted = [(int(i), j) for j, i in enumerate(rng.choice(5000, 50, replace=False))]
    for i, j in planted:
        b[j] = a[i]
        b[j, :128] ^= np.packbits(rng.random(1024) < 0.08)
    assert matches(*([base64.b64encode(row).decode() for row in side] for side in (a, b))) == sorted(planted)


def test_nothing_matches_nothing():
    assert matches([], []) == []


def test_foreign_fingerprints_are_refused():
    with pytest.raises(InputError, match="another version"):
        matches(["AAAA"], [])
