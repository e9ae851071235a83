"""predictions.parquet: what each grader says of each photograph, and whether it was trained on it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fundus_audit.datasets.record import ImageRecord
from fundus_audit.datasets.truth import is_coarser, merging_class, true_class
from fundus_audit.engine.folder import RunFolder
from fundus_audit.engine.tables import FLAG, INTEGER, NUMBER, NUMBERS, TEXT, Table
from fundus_audit.files import written_whole
from fundus_models.exchange import Prediction
from fundus_models.imaging.fingerprint import matches
from fundus_models.specs import GraderSpec, Head, SegmenterSpec, UnsettledHead

PREDICTIONS = Table(
    "predictions",
    model=TEXT,
    predicted=INTEGER,
    predicted_label=TEXT,
    confidence=NUMBER,
    **dict.fromkeys(("probabilities", "outputs"), NUMBERS),
    disease_score=NUMBER,
    truth=INTEGER,
    without_maps=TEXT,
    **dict.fromkeys(("correct", "in_training"), FLAG),
)
_ROWS_AT_ONCE = 100_000


def prediction_row(head: Head, prediction: Prediction, record: ImageRecord) -> dict[str, Any]:
    if not np.isfinite(prediction.outputs).all():
        return {}
    if isinstance(head, UnsettledHead):
        return {"outputs": prediction.outputs.tolist(), "disease_score": prediction.disease_score}
    predicted, truth = prediction.predicted, true_class(head, record)
    row = {
        "predicted": predicted,
        "predicted_label": head.classes[predicted],
        "confidence": float(prediction.probabilities[predicted]),
        "probabilities": prediction.probabilities.tolist(),
        "outputs": prediction.outputs.tolist(),
        "disease_score": prediction.disease_score,
    }
    if isinstance(truth, tuple):
        return row | {"correct": bool(truth[predicted])}
    if is_coarser(record.scale, head) and record.label is not None:
        return row | {"correct": (predicted >= merging_class(head, record.scale)) == record.label}
    return row if truth is None else row | {"truth": truth, "correct": truth == predicted}


def mark_training_overlap(
    run: RunFolder, graders: Mapping[str, GraderSpec], segmenters: Sequence[SegmenterSpec]
) -> dict[str, int | None]:
    """Fill `in_training` in predictions.parquet, and count it by model. None where it is not recorded."""
    known = {spec.name: spec.training_photographs for spec in segmenters}
    known |= {name: spec.training_photographs for name, spec in graders.items()}
    seen: dict[str, set[str]] = {name: set() for name in known if known[name]}
    for batch in pq.ParquetFile(run.path / "images.parquet").iter_batches(
        _ROWS_AT_ONCE, columns=["image_id", "fingerprint"]
    ):
        ids, prints = batch.drop_null().to_pydict().values()
        for name, found in seen.items():
            found.update(ids[row] for row, _ in matches(prints, known[name]))
    file, schema = run.path / PREDICTIONS.file, PREDICTIONS.schema
    with written_whole(file) as path, pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in pq.ParquetFile(file).iter_batches(_ROWS_AT_ONCE):
            pairs = zip(batch["model"].to_pylist(), batch["image_id"].to_pylist(), strict=True)
            flags = [image in seen[model] if model in seen else None for model, image in pairs]
            marked = batch.drop_columns("in_training").append_column("in_training", pa.array(flags, FLAG))
            writer.write_batch(marked.cast(schema))
    return dict.fromkeys(graders) | {name: len(ids) for name, ids in seen.items()}
