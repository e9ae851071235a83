"""Everything about one audit that is settled before a photograph is opened, and how it is concluded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from fundus_audit.audit.controls import other_patient_scores
from fundus_audit.audit.overlap import mark_training_overlap
from fundus_audit.audit.sampling import assign
from fundus_audit.audit.settings import AuditSettings, Circumstances
from fundus_audit.audit.summary import summarise
from fundus_audit.datasets.record import Dataset
from fundus_audit.quality import QualityFilter
from fundus_audit.runs.cameras import survey_cameras
from fundus_audit.runs.decoding import Assignment, Decoded, decode
from fundus_audit.runs.files import write_json, written_whole
from fundus_audit.runs.folder import RunFolder
from fundus_audit.runs.identity import describe_photographs
from fundus_audit.runs.masks import StoredMasks
from fundus_audit.runs.tables import Rows
from fundus_audit.stats.bootstrap import FEWEST_PATIENTS
from fundus_models.specs import GraderSpec, SegmenterSpec

TABLES = (
    *("predictions", "scores", "heatmaps", "previews", "masks", "controls", "curves", "interventions"),
    *("lesion_sizes", "clinical", "agreement", "boxes", "localisation"),
)


@dataclass(frozen=True)
class AuditPlan:
    """`described` holds what the run records of its `models`, `segmenters` and anything else of its own."""

    dataset: Dataset
    requested: AuditSettings
    graders: Mapping[str, GraderSpec]
    segmenters: Sequence[SegmenterSpec]
    quality: QualityFilter
    described: Mapping[str, Any]
    stored_masks: Sequence[StoredMasks | None] = ()
    heatmap_files: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def settings(self) -> AuditSettings:
        """Too few patients for any interval get no checks."""
        enough = len({record.patient for record in self.dataset.records}) >= FEWEST_PATIENTS
        return self.requested if enough else self.requested.model_copy(update={"checks": False})

    @cached_property
    def recorded(self) -> dict[str, Any]:
        photographs = describe_photographs(self.dataset.records)
        return self.settings.model_dump(mode="json") | {
            "photographs": photographs,
            "quality": self.quality.describe(),
            **self.described,
        }

    @cached_property
    def assignments(self) -> list[Assignment]:
        assigned = assign(self.dataset.records, self.settings, self.stored_masks)
        files = self.heatmap_files
        return (
            [replace(a, heatmap_file=files.get(a.record.image_id)) for a in assigned] if files else assigned
        )

    @property
    def decode(self) -> Callable[[Sequence[Assignment]], list[Decoded]]:
        size = self.settings.score_size
        specs: list[GraderSpec | SegmenterSpec] = [*self.graders.values(), *self.segmenters]
        at_least = max([size, *(spec.decode_size for spec in specs)])
        return partial(decode, at_least=at_least, score_size=size, quality=self.quality)

    def circumstances(self, run: RunFolder) -> Circumstances:
        records = self.dataset.records
        annotated = {region for record in records for region in record.masks}
        return Circumstances(annotated, survey_cameras(run, records if self.settings.dust else []))

    def conclude(self, run: RunFolder) -> dict[str, Any]:
        """Add what needs the whole cohort to the finished tables, and write summary.json."""
        if not run.finished:
            if self.settings.checks:
                self._swap_patients(run)
            overlap = mark_training_overlap(run, self.graders, self.segmenters)
            write_json(run.path / "summary.json", summarise(run, overlap, self.dataset.notes))
        return run.summary

    def _swap_patients(self, run: RunFolder) -> None:
        sampled = [each.record.image_id for each in self.assignments if each.sampled]
        rows = Rows()
        images = run.table("images", filters=[("image_id", "in", sampled), ("status", "==", "ok")])
        rows.add("controls", other_patient_scores(run, images) if len(images) else [])
        others = pq.read_table(run.path / "controls.parquet", filters=[("control", "!=", "other_patient")])
        with written_whole(run.path / "controls.parquet") as path:
            pq.write_table(pa.concat_tables([others, *rows.tables().values()]), path, compression="zstd")
