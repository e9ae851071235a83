"""Check that an imported grader gives the predictions that its owner got from it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import ceil
from pathlib import Path

import torch

from fundus_audit.datasets.files import photographs_in
from fundus_audit.datasets.labels import IMAGE_HEADERS
from fundus_audit.datasets.names import NameIndex
from fundus_audit.datasets.tables import Row, plain, read_table
from fundus_models.errors import InputError, UnusablePhotograph
from fundus_models.grader import Grader
from fundus_models.imaging.photograph import PhotographFile
from fundus_models.networks.heads import predicted_class, probabilities
from fundus_models.specs import Head

MOST_PHOTOGRAPHS = 32
_OUTPUT_HEADERS = ("output", "logit", "probability", "prob", "p", "score", "class")
_CLASS_HEADERS = (
    "predicted",
    "predicted class",
    "predicted grade",
    "pred",
    "grade",
    "level",
    "class",
    "label",
)

Distance = Callable[[torch.Tensor], torch.Tensor]


def check_predictions(grader: Grader, table: Path, folder: Path, tolerance: float) -> str:
    """A sentence on how well they agree, or an `InputError` if the mean difference exceeds `tolerance`."""
    head, preprocessing = grader.spec.head, grader.spec.preprocessing
    columns = {f"output_{k}": _headers(head, k) for k in range(head.outputs)}
    rows = read_table(table, {"image": IMAGE_HEADERS}, columns | {"prediction": _CLASS_HEADERS})
    rows, photographs = _with_photographs(rows, folder)
    distance, unit = _distance(head, rows, list(columns))

    @torch.no_grad()
    def differences(grader: Grader) -> torch.Tensor:
        inputs = (grader.inputs(grader.frame(photograph)[None]).contiguous() for photograph in photographs)
        return distance(torch.cat([grader.network(one) for one in inputs]))

    found = differences(grader)
    finding = f"on {len(rows)} photographs, the mean difference is {found.mean():.3f} ({unit})"
    if found.mean() <= tolerance:
        return f"It matches {table.name}: {finding}."
    other = preprocessing.model_copy(update={"crop": "none" if preprocessing.crop == "retina" else "retina"})
    recropped = replace(grader, spec=grader.spec.model_copy(update={"preprocessing": other}))
    remedy = (
        f"It matches with --crop {other.crop}."
        if differences(recropped).mean() <= tolerance
        else "Check --size, --mean, --std, --crop, --head and the weights."
    )
    worst = rows[int(found.argmax())]["image"]
    raise InputError(
        f"The model does not match {table}: {finding}, over the tolerance of {tolerance}. "
        f"The worst is {worst}. {remedy}"
    )


def _headers(head: Head, output: int) -> list[str]:
    numbered = [f"{word}_{output}" for word in _OUTPUT_HEADERS]
    return [*numbered, *(_OUTPUT_HEADERS[:-1] if head.outputs == 1 else [head.classes[output]])]


def _with_photographs(rows: list[Row], folder: Path) -> tuple[list[Row], list[PhotographFile]]:
    """Rows spread through the table, each with its photograph."""
    records = photographs_in(folder).records
    index = NameIndex(records)
    named = [(row, index.find(row["image"], f"{row.path}, row {row.line}")) for row in rows]
    paths = [(row, records[position].path) for row, position in named if position is not None]
    if not paths:
        raise InputError(f"No photograph under {folder} is named in the table of predictions. Check --data.")
    paths = paths[:: ceil(len(paths) / MOST_PHOTOGRAPHS)]
    photographs = [PhotographFile(path) for _, path in paths]
    for (row, path), file in zip(paths, photographs, strict=True):
        try:
            file.decoded_for()
        except UnusablePhotograph as error:
            raise row.error(f"{path}: {error}. Remove the row.") from error
    return [row for row, _ in paths], photographs


def _distance(head: Head, rows: list[Row], columns: Sequence[str]) -> tuple[Distance, str]:
    """How far raw outputs (n, outputs) are from what each row says, and in what unit."""
    continuous = head.kind in ("regression", "ordinal")
    if not rows[0].cells.keys() >= set(columns):
        if "prediction" not in rows[0].cells or head.kind == "multilabel":
            raise InputError(
                f"{rows[0].path} needs the columns {', '.join(columns)}, or a class in `prediction`."
            )
        names = {plain(name): k for k, name in enumerate(head.classes)}
        cells = [names.get(plain(row["prediction"])) for row in rows]
        said = torch.tensor(
            [row.number("prediction") if k is None else k for row, k in zip(rows, cells, strict=True)]
        )
        if said.equal(said.round()):
            return lambda outputs: (predicted_class(head, outputs) != said).float(), "share of classes"
        if head.outputs > 1:
            raise InputError(f"{rows[0].path}: `prediction` must hold classes. Or give {', '.join(columns)}.")
        columns = ["prediction"]
    given = torch.tensor([[row.number(column) for column in columns] for row in rows])
    if continuous:
        return lambda outputs: (outputs - given).abs()[:, 0], "in grades"

    def distance(outputs: torch.Tensor) -> torch.Tensor:
        ours = probabilities(head, outputs)[:, -head.outputs :]
        readings = given, probabilities(head, given)[:, -head.outputs :]  # as probabilities, and as logits
        return min(
            ((ours - reading).abs().amax(1) for reading in readings), key=lambda one: float(one.mean())
        )

    return distance, "in probability"
