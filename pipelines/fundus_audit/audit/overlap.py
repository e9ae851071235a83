"""Find the audited photographs that a model was trained on."""

from collections.abc import Mapping, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from fundus_audit.runs.files import written_whole
from fundus_audit.runs.folder import RunFolder
from fundus_audit.runs.tables import SCHEMAS
from fundus_models.imaging.fingerprint import matches
from fundus_models.specs import GraderSpec, SegmenterSpec

_ROWS_AT_ONCE = 100_000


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
    file, schema = run.path / "predictions.parquet", SCHEMAS["predictions"]
    with written_whole(file) as path, pq.ParquetWriter(path, schema, compression="zstd") as writer:
        for batch in pq.ParquetFile(file).iter_batches(_ROWS_AT_ONCE):
            pairs = zip(batch["model"].to_pylist(), batch["image_id"].to_pylist(), strict=True)
            flags = pa.array(
                [image in seen[model] if model in seen else None for model, image in pairs], pa.bool_()
            )
            writer.write_table(
                pa.table(batch)
                .set_column(schema.get_field_index("in_training"), "in_training", flags)
                .cast(schema)
            )
    return dict.fromkeys(graders) | {name: len(ids) for name, ids in seen.items()}
