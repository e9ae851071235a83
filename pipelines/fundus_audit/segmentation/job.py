"""The segment job: predict every photograph's masks once, for any number of audits to reuse."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.settings import DataSettings
from fundus_audit.models import describe_model, find_model
from fundus_audit.regions import vessels
from fundus_audit.resources import Resources
from fundus_audit.runs.decoding import Assignment, Decoded, decode
from fundus_audit.runs.folder import RunFolder, claim_run
from fundus_audit.runs.identity import describe_photographs
from fundus_audit.runs.masks import encode_mask, mask_row, read_mask
from fundus_audit.runs.streamed import Worker, fill_tables
from fundus_audit.runs.tables import Rows, Tables
from fundus_audit.tracking import Tracker
from fundus_models.bundle import ModelBundle
from fundus_models.imaging.geometry import Circle, Geometry


def segment(
    data: DataSettings, segmenters: Sequence[str], resources: Resources, out: Path
) -> dict[str, float]:
    """Fill `out`, resuming if it holds part of the same run. Returns how often each region was found."""
    bundles = [find_model(name, out) for name in segmenters]
    at_least = max(vessels.SIZE, *(bundle.segmenter.decode_size for bundle in bundles))
    dataset = read_dataset(data)
    for note in dataset.notes:
        print(note, flush=True)
    settings = {
        "dataset": data.dataset,
        "photographs": describe_photographs(dataset.records),
        "segmenters": {bundle.spec.name: describe_model(bundle) for bundle in bundles},
    }
    with claim_run(out, "segment", settings) as run, Tracker.start(out, "segment", settings) as tracker:
        assignments = [Assignment(record) for record in dataset.records]
        worker = partial(mask_maker, bundles)
        fill_tables(run, ["masks"], assignments, partial(decode, at_least=at_least), worker, resources)
        areas = run.table("masks", columns=["region", "area_share"])
        found = (areas.area_share > 0).groupby(areas.region, sort=False).mean().to_dict()
        tracker.metrics({f"found/{region}": share for region, share in found.items()})
    return found


def mask_maker(bundles: Sequence[ModelBundle]) -> Worker:
    from fundus_audit.regions.predicted import MaskPredictor  # only the actors pay for importing torch

    predictor = MaskPredictor(bundles)

    def work(batch: list[Decoded]) -> Tables:
        rows = Rows()
        rows.add("images", [decoded.row() for decoded in batch])
        for decoded in batch:
            if photograph := decoded.photograph:
                frame = photograph.geometry(256)
                retina = frame.retina().sum() / frame.scale.prod()
                for region, mask in predictor(photograph, predictor.regions).items():
                    area = np.count_nonzero(mask.values) / mask.values.size * mask.extent.area
                    row = mask_row(mask) | {"region": region, "area_share": area / retina}
                    rows.add("masks", [row], image_id=decoded.record.image_id, mask_source="predicted")
        return rows.tables()

    return work


def export_masks(run: RunFolder) -> Path:
    """Write `masks/<region>/<name>.png` in each photograph's own pixels, as `--masks` reads them."""
    images = run.table("images").set_index("image_id")
    stems = images.path.map(lambda path: Path(path).stem)
    # Where photographs share a stem, their ids keep them apart.
    names = stems.where(~stems.str.casefold().duplicated(keep=False), images.index.to_series())

    def export(row: dict[str, Any]) -> None:
        image = images.loc[row["image_id"]]
        whole = Geometry.whole((int(image.width), int(image.height)), Circle(0, 0, 1))
        path = run.path / "masks" / row["region"] / PurePosixPath(f"{names[row['image_id']]}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encode_mask(whole.plane(*read_mask(row)) >= 0.5))

    with ThreadPoolExecutor(4) as pool:
        for batch in pq.ParquetFile(run.path / "masks.parquet").iter_batches(256):
            list(pool.map(export, batch.to_pylist()))
    return run.path / "masks"
