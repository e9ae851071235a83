import numpy as np
import pytest
from PIL import Image

from fundus_audit.datasets.duplicates import duplicates_among
from fundus_audit.datasets.generated import generate_eye
from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_models.imaging.fingerprint import fingerprint
from fundus_models.imaging.geometry import Circle
from fundus_models.imaging.photograph import load_photograph


class Miniature:
    """Builds a dataset of 96 px photographs in a folder, and reads it back."""

    def __init__(self, root):
        self.root, self.count = root, 0

    def path(self, name):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        return self.root / name

    def photographs(self, *names):
        for name in names:
            self.count += 1
            Image.fromarray(generate_eye(np.random.default_rng(self.count), 0, 96).pixels).save(
                self.path(name)
            )

    def files(self, *names):
        """Photographs that are listed but never opened."""
        for name in names:
            self.text(name, "unread")

    def mask(self, name, area, value=255, background=0, size=(96, 96)):
        values = np.full(size[::-1], background, np.uint8)
        values[48, 20 : 20 + area] = value
        Image.fromarray(values).save(self.path(name))

    def text(self, name, text):
        self.path(name).write_bytes(text.encode())
        return self.root / name

    def read(self, dataset="folder", **settings):
        found = read_dataset(DataSettings(data=self.root, dataset=dataset, **settings))
        self.notes = "\n".join(note for note in found.notes if note not in found.readings)
        self.readings = "\n".join(found.readings)
        return {record.image_id: record for record in found.records}

    def grades(self, dataset="folder", **settings):
        return {name: record.grade for name, record in self.read(dataset, **settings).items()}

    def patients(self, **settings):
        """The ids of each patient's photographs."""
        groups = {}
        for name, record in self.read(**settings).items():
            groups.setdefault(record.patient, []).append(name)
        return groups

    @staticmethod
    def areas(record):
        return {name: mask.read((96, 96), Circle(48, 48, 46)).sum() for name, mask in record.masks.items()}


@pytest.fixture
def mini(tmp_path):
    return Miniature(tmp_path / "data")


@pytest.fixture
def find_duplicates():
    return lambda records: duplicates_among(
        records, [fingerprint(load_photograph(r.path, 224)) for r in records]
    )
