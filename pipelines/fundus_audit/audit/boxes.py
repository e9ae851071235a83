"""A BagNet's evidence boxes on one photograph, and how many of them hold lesions."""

import numpy as np

from fundus_audit.audit.examination import Examination
from fundus_models.attribution.boxes import holds_mask, pick_cells, windows
from fundus_models.imaging.geometry import Box, Geometry


def add_boxes(examination: Examination, model: str, evidence: np.ndarray, frame: Geometry) -> None:
    """`evidence` is the (h, w) map of a BagNet that saw `frame`."""
    cells = pick_cells(evidence)
    corners = frame.to_source(windows(cells))
    rows = [
        {"rank": rank, "evidence": evidence[tuple(cell)], **Box(*box.ravel())._asdict()}
        for rank, (cell, box) in enumerate(zip(cells, corners, strict=True), 1)
    ]
    examination.add("boxes", rows, model=model)

    scoring = examination.geometry
    chosen = scoring.from_source(corners)
    # A random box is any cell's whose centre is on the retina.
    every = scoring.from_source(frame.to_source(windows(np.argwhere(np.ones_like(evidence)))))
    every = every[
        holds_mask(np.floor(every.mean(1, keepdims=True)) + np.array([[0], [1]]), examination.scorer.retina)
    ]
    for (region, source), plane in examination.regions.items():
        if region == "lesions" and plane is not None:
            marked, lesions = plane > 1e-4, examination.lesions.get(source)
            row = {
                "boxes": len(cells),
                "hits": holds_mask(chosen, marked).sum(),
                "hits_chance": len(cells) * holds_mask(every, marked).mean(),
                "lesions": lesions.count if lesions else 0,
                "lesions_found": lesions.inside(chosen) if lesions else 0,
            }
            examination.add("localisation", [row], model=model, mask_source=source)
