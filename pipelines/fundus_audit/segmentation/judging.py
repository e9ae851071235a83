"""The workers of `evaluate`: a segmenter, or a second annotator, against the reference masks."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from fundus_audit.datasets.record import MaskReference
from fundus_audit.runs.decoding import Decoded
from fundus_audit.runs.streamed import Worker
from fundus_audit.runs.tables import Rows, Tables
from fundus_audit.segmentation.overlaps import compare_masks, counts_row
from fundus_models.bundle import ModelBundle
from fundus_models.errors import UnusablePhotograph
from fundus_models.imaging.geometry import Geometry
from fundus_models.imaging.photograph import Photograph
from fundus_models.pixel_counts import PixelCounts
from fundus_models.regions import LESIONS

Masks = dict[str, np.ndarray]
Compare = Callable[[str, Photograph, Masks], Iterable[dict[str, Any]]]


def judge_segmenter(bundle: ModelBundle) -> Worker:
    from fundus_audit.regions.predicted import load_tuned  # only the actors pay for importing torch

    segmenter = load_tuned(bundle)

    def compare(_: str, photograph: Photograph, reference: Masks) -> Iterable[dict[str, Any]]:
        whole = Geometry.whole(photograph.source_size, photograph.circle)
        predicted, counts = {}, {}
        for region, placed in segmenter.probabilities(photograph, reference).items():
            probability = np.minimum(whole.plane(*placed), 1)
            predicted[region] = probability >= segmenter.spec.threshold(region)
            counts[region] = counts_row(PixelCounts.of(probability, reference[region]))
        return (row | counts[row["region"]] for row in compare_masks(predicted, reference))

    return _judge(compare)


def judge_annotator(masks: Mapping[str, Mapping[str, MaskReference]]) -> Worker:
    """`masks` holds the second annotator's, by image id."""
    return _judge(
        lambda name, photograph, reference: compare_masks(_read(masks[name], photograph), reference)
    )


def _judge(compare: Compare) -> Worker:
    def work(batch: list[Decoded]) -> Tables:
        rows = Rows()
        for decoded in batch:
            record = decoded.record
            try:
                if photograph := decoded.photograph:
                    reference = _read(record.masks, photograph)
                    if record.grade == 0 and not LESIONS.keys() & reference:
                        # By the clinical scale, an eye of grade 0 has no lesion.
                        reference |= dict.fromkeys(LESIONS, np.zeros(photograph.source_size[::-1], bool))
                    rows.add(
                        "overlaps", compare(record.image_id, photograph, reference), image_id=record.image_id
                    )
            except UnusablePhotograph as error:
                decoded = replace(decoded, photograph=None, reason=str(error))
            rows.add("images", [decoded.row()])
        return rows.tables()

    return work


def _read(masks: Mapping[str, MaskReference], photograph: Photograph) -> Masks:
    """Each mask in the photograph's own pixels."""
    whole = Geometry.whole(photograph.source_size, photograph.circle)
    read = {region: mask.read(photograph.source_size, photograph.circle) for region, mask in masks.items()}
    return {
        r: mask if mask.shape[::-1] == whole.size else whole.coverage(mask) >= 0.5 for r, mask in read.items()
    }
