"""Audit a model in this process, as from a notebook. It starts no cluster and logs nothing to MLflow."""

import hashlib
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from PIL import Image
from torch import nn

from fundus_audit.audit.explaining import TABLES
from fundus_audit.audit.job import conclude, fill_tables
from fundus_audit.audit.options import AuditSettings
from fundus_audit.audit.plan import AuditPlan
from fundus_audit.audit.report import findings
from fundus_audit.audit.report.charts import lift_chart
from fundus_audit.audit.report.exports import export_tables
from fundus_audit.audit.report.gallery import Pictures
from fundus_audit.audit.report.page import write_report
from fundus_audit.audit.summary import Summary
from fundus_audit.datasets.files import photograph_record
from fundus_audit.datasets.reading import annotate, read_dataset
from fundus_audit.datasets.record import Dataset
from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.lifecycle import start_job
from fundus_audit.engine.local import LocalWorkers
from fundus_audit.engine.model_lookup import (
    STARTER_GRADER,
    STARTER_SEGMENTER,
    describe_grader,
    describe_model,
    find_model,
    find_quality_filter,
)
from fundus_audit.engine.models import Models
from fundus_audit.engine.resources import Resources
from fundus_audit.engine.stored_heatmaps import read_heatmaps
from fundus_models.bundle import ModelBundle
from fundus_models.errors import InputError
from fundus_models.grader import Grader
from fundus_models.imaging.placed import PlacedMap
from fundus_models.imaging.preprocessing import Preprocessing
from fundus_models.importing import describe_head
from fundus_models.networks.bagnet import BagNet
from fundus_models.networks.folding import frozen_copy
from fundus_models.networks.weights import dump_weights
from fundus_models.specs import BagNetwork, GraderSpec, Head, TimmNetwork

Picture = str | Path | np.ndarray | Image.Image


class Audit:
    """A loaded model, ready to be run on any photographs.

    `model` is a starter's name, a bundle folder, a models:/ URI, or an `nn.Module` that returns logits.
    A module is copied and never changed. It needs `size`, and takes `mean`, `std`, `crop`, `head`, `classes`
    and `layer` as `import-model` does. Other keywords are `explain`'s flags, such as `methods`.
    """

    def __init__(
        self,
        model: nn.Module | str | Path = STARTER_GRADER,
        segmenter: str | Path | None = STARTER_SEGMENTER,
        **options: Any,
    ) -> None:
        here = Path.cwd() / "audit"
        grader: Grader | ModelBundle
        if isinstance(model, nn.Module):
            grader = _wrap(model, options)
            digest = hashlib.sha256(dump_weights(model) + grader.spec.model_dump_json().encode())
            spec, described = grader.spec, describe_grader(grader.spec) | {"digest": digest.hexdigest()[:16]}
        else:
            grader = find_model(str(model), here)
            spec, described = grader.grader, describe_model(grader)
        self.settings = AuditSettings(**options).suited_to([spec])
        bundles = [find_model(str(segmenter), here)] if segmenter and segmenter != "none" else []
        self._described = {
            "models": {spec.name: described},
            "segmenters": {bundle.segmenter.name: describe_model(bundle) for bundle in bundles},
        }
        self._quality = find_quality_filter(self.settings, here)
        self._models, self._workers = (
            Models({spec.name: grader}, bundles, self.settings),
            LocalWorkers(Resources()),
        )
        self._workers.load(self._models.load)

    def run(
        self,
        photographs: Picture | Sequence[Picture] | None = None,
        out: str | Path | None = None,
        **data: Any,
    ) -> "AuditResult":
        """`photographs` is a folder, or files, PIL images or uint8 RGB arrays; by default the sample.

        Other keywords are the flags of a dataset, such as `labels` and `masks`. With `out`, the run
        folder is kept, and resumes. Without it, the files go when the result does.
        """
        scratch = tempfile.TemporaryDirectory()
        folder = Path(out or Path(scratch.name, "audit"))
        dataset = _dataset(photographs, data, Path(scratch.name))
        plan = AuditPlan(dataset, self.settings, self._models, self._quality, self._described)
        with start_job(folder, "explain", plan.recorded, plan.assignments, TABLES, self._workers) as job:
            fill_tables(job, plan)
        return AuditResult(job.run, plan, scratch)


class AuditResult:
    """The tables of docs/report.md as DataFrames, and figures of them. Printing it gives the findings."""

    def __init__(self, run: RunFolder, plan: AuditPlan, scratch: tempfile.TemporaryDirectory) -> None:
        self._run, self._plan, self._scratch = run, plan, scratch
        self.images, self.scores = run.table("images"), run.table("scores")

    @cached_property
    def summary(self) -> Summary:
        return conclude(self._run, self._plan)

    @property
    def predictions(self) -> pd.DataFrame:
        return self.table("predictions")

    @property
    def lift(self) -> pd.DataFrame:
        """Each method and region's lift, with its interval and verdict."""
        return (
            export_tables(self.summary)["lift"].query("measure == 'attribution_share'").reset_index(drop=True)
        )

    def table(self, name: str) -> pd.DataFrame:
        conclude(self._run, self._plan)
        return self._run.table(name)

    def heatmap(self, image_id: str, method: str = "gradcam") -> PlacedMap:
        """Raw values, and the box that they span in the photograph's own pixels."""
        maps = {key[2]: placed for key, placed in read_heatmaps(self._run, [image_id]).items()}
        if method not in maps:
            raise InputError(
                f"No {method} map of {image_id!r} was kept. Check `images`, and raise keep_maps."
            )
        return maps[method]

    def lift_figure(self) -> Figure:
        return lift_chart({method: rows for (_, method), rows in findings.by_map(self.summary).items()})

    def overlay_figure(self, image_id: str) -> Figure:
        """The photograph, its regions, and each map on it."""
        pictures = Pictures(self._run, [image_id]).views(image_id)
        figure = Figure((3.2 * len(pictures), 3.5), layout="constrained")
        for axes, (title, pixels) in zip(figure.subplots(1, len(pictures)), pictures.items(), strict=True):
            axes.imshow(pixels)
            axes.set_title(title)
            axes.set_axis_off()
        return figure

    def report(self, path: str | Path) -> Path:
        conclude(self._run, self._plan)
        Path(path).write_bytes(write_report(self._run).read_bytes())
        return Path(path)

    def __repr__(self) -> str:
        return findings.as_text(self.summary)


def _wrap(module: nn.Module, options: dict[str, Any]) -> Grader:
    """Takes the options that describe the module out of `options`."""
    if "size" not in options:
        raise InputError("Give `size`, the side in pixels of the images that the module was trained on.")
    preprocessing = Preprocessing(**{k: options.pop(k) for k in Preprocessing.model_fields if k in options})
    fields = {name: options.pop(name) for name in Head.model_fields if name in options}
    network = frozen_copy(module).cpu()
    spec = GraderSpec(
        name=options.pop("name", type(module).__name__),
        network=BagNetwork() if isinstance(module, BagNet) else TimmNetwork(backbone=type(module).__name__),
        head=describe_head(network, preprocessing.size, options.pop("head", None), **fields),
        preprocessing=preprocessing,
        cam_layer=options.pop("layer", None),
    )
    return Grader(spec, network)


def _dataset(photographs: Picture | Sequence[Picture] | None, data: dict[str, Any], scratch: Path) -> Dataset:
    if photographs is None or (isinstance(photographs, str | Path) and not Path(photographs).is_file()):
        return read_dataset(DataSettings(data=photographs, **data))
    single = isinstance(photographs, str | Path | Image.Image) or getattr(photographs, "ndim", 0) == 3
    pictures: Any = [photographs] if single else photographs
    paths = [_as_file(picture, scratch / f"{number}.bmp") for number, picture in enumerate(pictures)]
    unique = len({path.stem for path in paths}) == len(paths)
    ids = [path.stem if unique else f"{number}/{path.stem}" for number, path in enumerate(paths)]
    records = [photograph_record(name, str(path), path.stem) for name, path in zip(ids, paths, strict=True)]
    return annotate(Dataset(records), DataSettings(**data))


def _as_file(picture: Picture, spare: Path) -> Path:
    if isinstance(picture, str | Path):
        return Path(picture).resolve()
    if isinstance(picture, np.ndarray) and (picture.dtype != np.uint8 or picture.shape[2:] != (3,)):
        raise InputError(
            f"A photograph must be uint8 (height, width, 3), not {picture.dtype} {picture.shape}."
        )
    (Image.fromarray(picture) if isinstance(picture, np.ndarray) else picture.convert("RGB")).save(spare)
    return spare
