"""A recipe: the YAML file that says what to train and how."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import Field, JsonValue, PositiveInt, ValidationError, model_validator

from fundus_audit.datasets.selection import DataSettings
from fundus_audit.engine.model_lookup import STARTER_SEGMENTER
from fundus_audit.engine.quality import QualitySettings
from fundus_audit.yaml_files import parse_yaml, read_yaml
from fundus_models.bundle import ModelBundle
from fundus_models.errors import InputError
from fundus_models.imaging.preprocessing import Preprocessing
from fundus_models.settings import Settings, describe_problems
from fundus_models.specs import ImportedHead, SavedNetwork
from fundus_models.training.hyperparameters import GraderTraining, SegmenterTraining

RECIPES = Path(str(files("fundus_audit.train") / "recipes"))
SHORT_NAMES = {"lambda": "evidence_penalty", "learning_rate": "schedule.stages.-1.learning_rate"}


class Source(DataSettings):
    """A dataset to train on. Its `data` is the command's `--data` unless it gives its own."""

    healthy_only: bool = False
    """Take only grade-0 photographs, as ones in which every lesion is absent."""


class Selection(QualitySettings):
    """Which photographs one network learns from."""

    sources: tuple[Source, ...] = ()
    """By default the dataset given on the command line. A test split is used only if it is named."""
    exclude: tuple[DataSettings, ...] = ()
    """Photographs that are also in these are left out, as are those in a source's test split."""
    validation_share: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The share of patients held out, unless the dataset has its own validation split."""
    validation_per_class: PositiveInt | None = None
    """Hold out about this many photographs of each class instead."""


class GraderRecipe(GraderTraining, Selection):
    presegmenter: str | None = None
    """A segmenter whose lesions are painted on every photograph."""
    lesion_model: str = STARTER_SEGMENTER
    """For `transplants` and `lesion_patches`, the segmenter that marks referable eyes with no masks."""
    start_from: str | None = None
    """A grader to fine-tune, as a starter's name or a bundle folder. It gives the network and defaults."""

    @property
    def needs_lesion_model(self) -> bool:
        return bool(self.transplants or self.lesion_patches)

    @model_validator(mode="before")
    @classmethod
    def _inherit(cls, fields: Any) -> Any:
        if not (isinstance(fields, dict) and fields.get("start_from")):
            return fields
        origin = ModelBundle.read(str(fields["start_from"])).grader
        saved, own_head = isinstance(origin.network, SavedNetwork), isinstance(origin.head, ImportedHead)
        if origin.presegmenter or saved or own_head or type(origin.preprocessing) is not Preprocessing:
            raise ValueError(
                "start_from takes a timm, torchvision, BagNet or factory network that gives plain logits for "
                "a square frame, with no --preprocess or presegmenter. Fine-tune this one in your own code"
            )
        inherited = origin.model_dump(include={"network", "head", "preprocessing"})
        if "network" in fields and fields["network"] != inherited["network"]:
            raise ValueError("start_from supplies the network; take `network` out of the recipe")
        return fields | {name: own | fields.get(name, {}) for name, own in inherited.items()}

    @model_validator(mode="after")
    def _can_be_retaken(self) -> Self:
        if (
            self.presegmenter
            and self.augmentation.retakes
            and (self.preprocessing.flatten or self.preprocessing.clahe)
        ):
            raise ValueError(
                "with a presegmenter, the camera simulator needs frames without flatten or clahe"
            )
        return self


class PartRecipe(SegmenterTraining, Selection):
    start_from: str | None = None
    """A segmenter to fine-tune, which has the same `network`. Regions that it lacks start untrained."""


class Search(Settings):
    """What `tune` tries, and how it chooses."""

    space: dict[str, Annotated[list[JsonValue], Field(min_length=1)]] = {}
    """Values by setting, named as for --set. Every combination is one trial."""
    tolerance: Annotated[float, Field(ge=0)] = 0.02
    """Over lambdas, the sparsest model wins among those this close to the best validation score."""
    grace_epochs: PositiveInt | None = None
    """ASHA compares trials at this epoch and at each doubling of it. By default a quarter of the way."""


class Recipe(Settings):
    name: Annotated[str, Field(pattern=r"^\w[\w.-]*$")]
    grader: GraderRecipe | None = None
    segmenter: tuple[PartRecipe, ...] = ()
    """One entry for each network. They are trained in turn and saved as one bundle."""
    half_precision: bool = False
    """Store the kernels as float16, which halves the bundle."""
    search: Search = Search()

    @model_validator(mode="after")
    def _one_model(self) -> Self:
        if bool(self.grader) == bool(self.segmenter):
            raise ValueError("a recipe holds either `grader` or `segmenter`")
        regions = [region for part in self.segmenter for region in part.regions]
        if len(set(regions)) < len(regions):
            raise ValueError("each region belongs to one network of a segmenter")
        return self

    @property
    def networks(self) -> tuple[GraderRecipe | PartRecipe, ...]:
        return (self.grader,) if self.grader else self.segmenter

    @property
    def network_names(self) -> list[str]:
        return ["grader"] if self.grader else ["-".join(part.regions) for part in self.segmenter]


def load_recipe(recipe: str, changes: Sequence[str] = ()) -> Recipe:
    """A shipped recipe by name, or a YAML file, with `name.subname=value` changes applied."""
    shipped = {path.stem: path for path in RECIPES.glob("*.yaml")}
    path = shipped.get(recipe.lower(), Path(recipe))
    if not path.is_file():
        raise InputError(f"No recipe {recipe!r}. Give a YAML file, or one of {', '.join(sorted(shipped))}.")
    fields = {"name": path.stem.replace(" ", "-")} | read_yaml(path)
    for change in changes:
        _apply(fields, change)
    try:
        return Recipe.model_validate(fields)
    except ValidationError as error:
        raise InputError(f"Recipe {recipe} is not valid.\n{describe_problems(error)}") from error


def _apply(fields: dict[str, Any], change: str) -> None:
    """A name that does not start at the top of the recipe applies to each of its networks."""
    name, equals, value = change.partition("=")
    *parents, leaf = keys = SHORT_NAMES.get(name.strip(), name.strip()).split(".")
    networks: list[Any] = [fields["grader"]] if "grader" in fields else fields.get("segmenter", [])
    networks = [fields] if keys[0] in Recipe.model_fields else networks
    try:
        for node in networks:
            for key in parents:
                node = node[int(key)] if isinstance(node, list) else node.setdefault(key, {})
            node[int(leaf) if isinstance(node, list) else leaf] = parse_yaml(value)
    except (ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError):
        equals = ""
    if not equals:
        raise InputError(f"Cannot apply --set {change}. Write it like schedule.stages.0.epochs=5.")
