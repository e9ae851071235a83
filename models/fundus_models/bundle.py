"""A model on disk: a folder with `bundle.json` and one file of weights. Opening it needs no download."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

from pydantic import Field, TypeAdapter, ValidationError

from fundus_models.errors import InputError
from fundus_models.settings import describe_problems
from fundus_models.specs import BUNDLE_FORMAT, GraderSpec, SegmenterSpec

STARTERS = Path(__file__).parent / "starters"
_SAVED_FILES = {"onnx": "model.onnx", "exported": "model.pt2"}
_TENSORS_FILE = "weights.safetensors"
WEIGHTS_FILES = (_TENSORS_FILE, *_SAVED_FILES.values())

_SPEC: TypeAdapter[GraderSpec | SegmenterSpec] = TypeAdapter(
    Annotated[GraderSpec | SegmenterSpec, Field(discriminator="kind")]
)


@dataclass(frozen=True)
class ModelBundle:
    """A bundle held in memory, so that it reaches workers on machines with no shared disk."""

    spec: GraderSpec | SegmenterSpec
    weights: bytes

    @classmethod
    def read(cls, model: str | Path) -> Self:
        """Open a starter by its name, or a bundle folder, or a training run's folder."""
        starters = sorted(spec.parent.name for spec in STARTERS.glob("*/bundle.json"))
        folder = STARTERS / model if model in starters else Path(model)
        if (folder / "bundle/bundle.json").is_file():
            folder /= "bundle"
        try:
            fields = json.loads((folder / "bundle.json").read_bytes())
            if (version := fields.get("format_version", 0)) > BUNDLE_FORMAT:
                raise InputError(f"{folder} has bundle format {version}. Upgrade fundus-audit to open it.")
            spec = _SPEC.validate_python(fields | {"format_version": BUNDLE_FORMAT})
            return cls(spec, (folder / _weights_file(spec)).read_bytes())
        except OSError as error:
            raise InputError(
                f"No model at {model}: cannot read {error.filename}. Give a bundle folder made by `train` or "
                f"`import-model`, or one of {', '.join(starters)}."
            ) from error
        except json.JSONDecodeError as error:
            raise InputError(f"{folder}/bundle.json is not valid JSON: {error}") from error
        except ValidationError as error:
            raise InputError(f"{folder}/bundle.json is not valid. {describe_problems(error)}") from error

    def write(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / _weights_file(self.spec)).write_bytes(self.weights)
        (folder / "bundle.json").write_text(self.spec.model_dump_json(indent=1) + "\n", encoding="utf-8")

    @property
    def digest(self) -> str:
        """Identifies the model by its weights and by every setting that is not a default."""
        settings = self.spec.model_dump_json(exclude_defaults=True, exclude={"fidelity"})
        return hashlib.sha256(settings.encode() + self.weights).hexdigest()[:16]

    @property
    def grader(self) -> GraderSpec:
        if not isinstance(self.spec, GraderSpec):
            raise InputError(f"{self.spec.name} is a segmenter, but a grader is needed here.")
        return self.spec

    @property
    def segmenter(self) -> SegmenterSpec:
        if not isinstance(self.spec, SegmenterSpec):
            raise InputError(f"{self.spec.name} is a grader, but a segmenter is needed here.")
        return self.spec


def _weights_file(spec: GraderSpec | SegmenterSpec) -> str:
    return (
        _SAVED_FILES.get(spec.network.kind, _TENSORS_FILE) if isinstance(spec, GraderSpec) else _TENSORS_FILE
    )
