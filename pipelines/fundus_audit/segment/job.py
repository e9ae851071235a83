"""The segment job: predict every photograph's masks once, for any number of audits to reuse."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq

from fundus_audit.datasets.reading import read_dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.assignment import Assignment, describe_photographs, stamp
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.lifecycle import start_job
from fundus_audit.engine.model_lookup import describe_model, find_model
from fundus_audit.engine.models import Models, ModelSpecs
from fundus_audit.engine.opening import photograph_stages
from fundus_audit.engine.requests import Answer, Request
from fundus_audit.engine.resources import Resources
from fundus_audit.engine.stored_masks import MASKS, encode_mask, mask_row, read_mask
from fundus_audit.engine.tables import Rows
from fundus_audit.engine.tracking import Results
from fundus_models.imaging.geometry import Circle, Geometry
from fundus_models.imaging.photograph import PhotographFile
from fundus_models.imaging.placed import PlacedMap


def segment(
    data: DataSettings, segmenters: Sequence[str], resources: Resources, out: Path
) -> dict[str, float]:
    """Fill `out`, resuming if it holds part of the same run. Returns how often each region was found."""
    models = Models(segmenters=[find_model(name, out) for name in segmenters])
    dataset = read_dataset(data)
    for note in dataset.notes:
        print(note, flush=True)
    settings = {
        "dataset": data.dataset,
        "photographs": describe_photographs(dataset.records),
        "segmenters": {bundle.segmenter.name: describe_model(bundle) for bundle in models.segmenters},
    }
    assignments = [Assignment(record, stamp(record)) for record in dataset.records]
    with start_job(out, "segment", settings, assignments, [MASKS], resources) as job:
        job.complete(photograph_stages(Segmenting(models.specs), models))
        areas = job.run.table("masks", columns=["region", "area_share"])
        found = (areas.area_share > 0).groupby(areas.region, sort=False).mean().to_dict()
        job.log(Results({f"found/{region}": share for region, share in found.items()}))
    return found


class Segmenting(NamedTuple):
    specs: ModelSpecs

    def prepare(self, assignment: Assignment, file: PhotographFile) -> tuple[Request, Any]:
        frames, by_filter = self.specs.prepare_masks(file, self.specs.regions)
        geometry = file.decoded_for().geometry(256)
        retina_area = geometry.retina().sum() / geometry.scale.prod()
        return Request(assignment.record.image_id, to_segment=frames), (by_filter, retina_area)

    def score(self, aside: tuple[dict[str, PlacedMap], float], answer: Answer, rows: Rows) -> None:
        by_filter, retina_area = aside
        for region, mask in (answer.masks() | by_filter).items():
            area = np.count_nonzero(mask.values) / mask.values.size * mask.extent.area
            rows.add(
                MASKS, [mask_row(mask)], region=region, mask_source="predicted", area_share=area / retina_area
            )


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
