"""An audit's second trip through the stages, for the sample: the controls, the curves and the removals.

They need a photograph's masks and maps before they can edit it, and take them from what the first trip kept.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fundus_audit.audit.analyses import controls, curves, reliance
from fundus_audit.audit.edits import EditList
from fundus_audit.audit.options import AuditSettings
from fundus_audit.engine.assignment import Assignment
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.models import ModelSpecs
from fundus_audit.engine.requests import Answer, GraderRequest, Request
from fundus_audit.engine.stored_heatmaps import read_heatmaps
from fundus_audit.engine.stored_masks import read_coverage
from fundus_audit.engine.tables import IMAGES, Rows, Table, frame_of
from fundus_audit.measures.coverage import Region
from fundus_audit.measures.displacement import photograph_random
from fundus_audit.measures.names import top_share
from fundus_audit.measures.scorer import Scorer
from fundus_models.exchange import grader_input
from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.photograph import PhotographFile
from fundus_models.imaging.placed import PlacedMap

CHECKED = Table("checked", **IMAGES.columns)
TABLES = (controls.TABLE, curves.TABLE, reliance.TABLE)

Maps = Mapping[str, Mapping[str, PlacedMap]]
"""By model and method."""


@dataclass(frozen=True, slots=True, kw_only=True)
class CheckAssignment(Assignment):
    masks: Sequence[Mapping[str, Any]]
    """Its rows of masks.parquet."""
    maps: Maps
    borrowed_maps: Maps
    """Another patient's, moved onto this photograph."""


def checkable(run: RunFolder, assignments: Sequence[Assignment]) -> list[Assignment]:
    """The sampled photographs that have maps and masks."""
    kept = set(run.table("previews", columns=["image_id"]).image_id)
    return [each for each in assignments if each.sampled and each.record.image_id in kept]


def with_kept_results(
    run: RunFolder, waiting: Sequence[Assignment], sample: Sequence[Assignment]
) -> Iterator[CheckAssignment]:
    """The results travel with each photograph, because a worker cannot read the run's folder."""
    records, ids = [each.record for each in sample], [each.record.image_id for each in sample]
    donors = {
        a.record.image_id: controls.other_patient(records, ids.index(a.record.image_id)) for a in waiting
    }
    needed = [*donors, *(donor.image_id for donor in donors.values() if donor)]
    images = run.table("images", filters=[("image_id", "in", needed)]).set_index("image_id")
    masks = run.table("masks", filters=[("image_id", "in", list(donors))]).groupby("image_id")
    maps: dict[str, dict[str, dict[str, PlacedMap]]] = defaultdict(lambda: defaultdict(dict))
    for (image_id, model, method), placed in read_heatmaps(run, needed).items():
        maps[image_id][model][method] = placed
    for each in waiting:
        image_id, borrowed = each.record.image_id, {}
        if donor := donors[image_id]:
            ours, theirs = frame_of(images.loc[image_id], 1), frame_of(images.loc[donor.image_id], 1)
            for model, by_method in maps[donor.image_id].items():
                borrowed[model] = {
                    method: PlacedMap(values, ours.box_to_source(theirs.box_from_source(extent)))
                    for method, (values, extent) in by_method.items()
                }
        own = masks.get_group(image_id).to_dict("records")
        yield CheckAssignment(
            each.record,
            each.stamp,
            each.kept,
            each.sampled,
            masks=own,
            maps=maps[image_id],
            borrowed_maps=borrowed,
        )


class ForScoring(NamedTuple):
    geometry: Geometry
    regions: Mapping[Region, np.ndarray]
    controls: list[tuple[str, str | None, str | None, PlacedMap]]
    """Each control's name, model, method and map."""
    planned: dict[str, tuple[Geometry, list[reliance.Removal], curves.Plan]]
    """By model, with its frame."""


@dataclass(frozen=True)
class Checking:
    settings: AuditSettings
    specs: ModelSpecs

    def prepare(self, assignment: CheckAssignment, file: PhotographFile) -> tuple[Request, ForScoring]:
        photograph, image_id, seed = file.decoded_for(), assignment.record.image_id, self.settings.seed
        geometry = photograph.geometry(self.settings.score_size)
        regions = {
            Region(row["region"], row["mask_source"]): read_coverage(row).values for row in assignment.masks
        }
        aside, graders = ForScoring(geometry, regions, [], {}), {}
        for control, placed in controls.model_free_controls(photograph, geometry).items():
            aside.controls.append((control, None, None, placed))
        for model, by_method in assignment.borrowed_maps.items():
            aside.controls.extend(("other_patient", model, *each) for each in by_method.items())
        for model, spec in self.specs.graders.items():
            seen, edits, maps = (
                grader_input(spec.preprocessing, spec.presegmenter, file),
                EditList(),
                assignment.maps[model],
            )
            removals = list(
                reliance.plan(seen, regions, geometry.crop, edits, photograph_random(seed, image_id, 1))
            )
            steps = curves.plan(seen, maps, edits, photograph_random(seed, image_id, 2))
            aside.planned[model] = seen.geometry, removals, steps
            graders[model] = GraderRequest(seen, tuple(maps), randomised=True, edits=edits)
        return Request(image_id, graders), aside

    def score(self, aside: ForScoring, answer: Answer, rows: Rows) -> None:
        for model, (frame, removals, steps) in aside.planned.items():
            disease, predicted_class = answer.edit_scores[model]
            if not np.isfinite(disease[EditList.UNCHANGED]):
                continue
            rows.add(reliance.TABLE, reliance.rows(removals, disease), model=model)
            target = disease if self.settings.target == "disease" else predicted_class
            rows.add(curves.TABLE, curves.rows(steps, target), model=model)
            for method, heatmap in answer.explanations[model].heatmaps.items():
                aside.controls.append(("random_weights", model, method, heatmap.placed(frame)))
        scorer = Scorer(aside.geometry, aside.regions, photograph_random(self.settings.seed, rows.image_id))
        for control, owner, by, placed in aside.controls:
            scores = scorer.score(scorer.rank(placed, top_share(by or "")))
            rows.add(controls.TABLE, scores, control=control, model=owner, method=by)
