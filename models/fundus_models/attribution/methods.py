"""Which attribution methods exist, and their settings. Nothing here imports torch."""

from collections.abc import Callable, Iterable
from typing import Annotated, Literal, NamedTuple

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator

from fundus_models.errors import InputError
from fundus_models.settings import Settings
from fundus_models.specs import GraderSpec

Baseline = Literal["black", "blurred"]
FULL_STEPS = 32


class AttributionSettings(Settings):
    methods: tuple[str, ...] = ("gradcam", "ig")
    """Any of gradcam, hirescam, evidence, activation, ig, smoothgrad, occlusion, lime and rise."""
    target: Literal["disease", "predicted"] = "disease"
    """Explain the evidence for disease, or for whichever class the model predicts."""
    seed: NonNegativeInt = 0
    """With the image's id, it decides every random draw."""
    ig_steps: Annotated[int, Field(ge=1, le=4096)] | None = None
    """Steps of Integrated Gradients. By default 32 for kept maps, and as few as give the same lifts after."""
    ig_baseline: Baseline = "blurred"
    """The image that Integrated Gradients starts from."""
    smoothgrad_samples: PositiveInt = 32
    """Noisy copies per photograph."""
    smoothgrad_noise: PositiveFloat = 0.1
    """The noise's standard deviation, where black is 0 and white is 1."""
    fill: Baseline = "blurred"
    """What replaces the pixels that occlusion, LIME and RISE hide."""
    occlusion_cells: Annotated[int, Field(ge=3)] = 16
    """Cells along each side of the occlusion map. The window is two cells wide."""
    lime_samples: Annotated[int, Field(ge=2)] = 1000
    """Random sets of superpixels per photograph."""
    lime_superpixels: Annotated[int, Field(ge=1, le=2000)] = 100
    """Roughly how many superpixels to cut a photograph into."""
    rise_masks: Annotated[int, Field(ge=2)] = 4000
    """Random masks per photograph."""
    rise_cells: Annotated[int, Field(ge=2, le=256)] = 8
    """Cells along each side of a mask."""
    rise_keep: Annotated[float, Field(gt=0, lt=1)] = 0.5
    """The probability that a cell stays visible."""
    tuned: bool = True
    """Fold batch norms and lower the precision, where a trial shows that the results stay the same."""

    @property
    def full_steps(self) -> int:
        return self.ig_steps or FULL_STEPS

    def methods_for(self, grader: GraderSpec) -> tuple[str, ...]:
        """Among several models, each is asked for the maps that it can give."""
        return tuple(name for name in self.methods if not METHODS[name].obstacle(grader))

    @field_validator("methods", mode="before")
    @classmethod
    def _known(cls, methods: object) -> object:
        return method_names(methods) if isinstance(methods, str | list | tuple) else methods


class Method(NamedTuple):
    """The method called NAME is the function `explain` in attribution/NAME.py."""

    title: str
    top_share: float
    """The share of the retina that counts as highlighted: more for coarse maps than for pixel maps."""
    costly: bool
    """Whether it runs on a sample of the photographs by default."""
    passes: Callable[[AttributionSettings], int]
    """Its cost per photograph beyond the prediction, in forward passes. A backward pass counts as one."""
    layer: str | None = None
    """The submodule whose output it reads from the prediction's pass, or `CAM_LAYER`."""
    input_gradients: bool = False
    """Whether it takes gradients all the way back to the pixels."""

    def obstacle(self, grader: GraderSpec) -> str | None:
        """Why the method cannot explain this grader, if that is known before it is loaded."""
        if self.layer == CAM_LAYER:
            return grader.without_cam
        if self.layer:
            return None if grader.network.kind == "bagnet" else "only a BagNet has an evidence map"
        return grader.without_gradients if self.input_gradients else None


CAM_LAYER = "<cam>"
WITHOUT_GRADIENTS = "Choose from occlusion, lime and rise, which need no gradient."

METHODS = {
    "gradcam": Method("Grad-CAM", 0.10, False, lambda s: 0, CAM_LAYER),
    "hirescam": Method("HiResCAM", 0.10, False, lambda s: 0, CAM_LAYER),
    "evidence": Method("BagNet evidence", 0.03, False, lambda s: 0, "evidence"),
    "activation": Method("Activation map", 0.10, False, lambda s: 0, CAM_LAYER),
    "ig": Method("Integrated Gradients", 0.03, False, lambda s: 2 * s.full_steps + 1, input_gradients=True),
    "smoothgrad": Method("SmoothGrad", 0.03, True, lambda s: 2 * s.smoothgrad_samples, input_gradients=True),
    "occlusion": Method("Occlusion", 0.10, True, lambda s: (s.occlusion_cells - 1) ** 2),
    "lime": Method("LIME", 0.10, True, lambda s: s.lime_samples),
    "rise": Method("RISE", 0.10, True, lambda s: s.rise_masks),
}


def method_names(typed: str | Iterable[object]) -> tuple[str, ...]:
    """Keys of `METHODS`, once each, from names or titles as people type them: "Grad-CAM, IG"."""
    known = {_plain(spelling): name for name, method in METHODS.items() for spelling in (name, method.title)}
    joined = typed if isinstance(typed, str) else ",".join(map(str, typed))
    words = [word.strip() for word in joined.replace(";", ",").split(",") if word.strip()]
    if list(map(_plain, words)) == ["none"]:
        return ()
    if unknown := [word for word in words if _plain(word) not in known]:
        raise InputError(f"there is no method {unknown[0]!r}; choose from {', '.join(METHODS)}")
    return tuple(dict.fromkeys(known[_plain(word)] for word in words))


def _plain(word: str) -> str:
    return "".join(filter(str.isalnum, word.lower()))
