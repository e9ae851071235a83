"""Predict masks with segmenters, and vessels with a filter where no segmenter marks them."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

from fundus_audit.regions.vessels import find_vessels
from fundus_models.bundle import ModelBundle
from fundus_models.imaging.photograph import Photograph
from fundus_models.imaging.placed import PlacedMap

if TYPE_CHECKING:
    from fundus_models.segmenter import Segmenter


def load_tuned(bundle: ModelBundle) -> "Segmenter":
    import torch  # `score` with no segmenter never needs it

    from fundus_models.networks.inputs import best_device
    from fundus_models.networks.tuning import tune
    from fundus_models.segmenter import Segmenter

    device = best_device()
    segmenter = Segmenter.load(bundle, device)
    probe = torch.randn(1, 3, 128, 128, generator=torch.Generator().manual_seed(0)).to(device)
    return Segmenter(
        segmenter.spec, torch.nn.ModuleList(tune(network, probe) for network in segmenter.networks)
    )


class MaskPredictor:
    """Where two segmenters mark the same region, the first is used."""

    def __init__(self, bundles: Sequence[ModelBundle]) -> None:
        self.segmenters = [load_tuned(bundle) for bundle in bundles]
        marked = [region for segmenter in self.segmenters for region in segmenter.spec.regions]
        self.regions = list(dict.fromkeys([*marked, "vessels"])) if bundles else []

    def __call__(self, photograph: Photograph, regions: Collection[str]) -> dict[str, PlacedMap]:
        masks: dict[str, PlacedMap] = {}
        for segmenter in self.segmenters:
            masks |= segmenter.masks(photograph, set(regions) - set(masks))
        if "vessels" in regions and "vessels" not in masks:
            masks["vessels"] = find_vessels(photograph)
        return masks
