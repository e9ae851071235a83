"""Every check of a user's network, whichever way it came in."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import nn

from fundus_models.attribution.cam_layers import CamLayers
from fundus_models.attribution.explainer import adapted
from fundus_models.attribution.layer_search import NoCamLayer
from fundus_models.grader import Grader
from fundus_models.imaging.own_preprocessing import OwnPreprocessing
from fundus_models.imaging.preprocessing import Preprocessing
from fundus_models.importing.options import ImportOptions
from fundus_models.importing.outputs import describe_head
from fundus_models.networks.folding import frozen_copy
from fundus_models.networks.inputs import network_inputs, noise_inputs
from fundus_models.specs import GraderNetwork, GraderSpec, SavedNetwork


class Imported(NamedTuple):
    grader: Grader
    cam: CamLayers | None


@torch.inference_mode(False)
def import_grader(
    name: str,
    description: GraderNetwork | SavedNetwork,
    network: nn.Module,
    preprocessing: Preprocessing | OwnPreprocessing,
    options: ImportOptions,
    needs_calls: bool = True,
) -> Imported:
    """The grader holds a frozen copy of `network`, on the CPU."""
    network, device = frozen_copy(network).cpu(), torch.device("cpu")
    healthy = network_inputs(preprocessing.example_frame()[None], preprocessing, device)
    noise = noise_inputs(preprocessing, 1, device, healthy.shape[2:])
    probe = torch.cat([healthy, noise]).contiguous(memory_format=torch.channels_last)
    head = describe_head(network, probe, options, needs_calls)
    spec = GraderSpec(
        name=name, network=description, head=head, preprocessing=preprocessing, cam_layer=options.layer
    )
    grader, cam, without_cam = Grader(spec, network), None, None
    adapter = adapted(grader, probe)
    if isinstance(description, SavedNetwork) and description.opaque:
        adapter.without_gradients = f"it does not convert from ONNX to PyTorch ({description.opaque})"
    try:
        cam = CamLayers(adapter, spec, device)
    except NoCamLayer as error:
        if options.layer:
            raise
        without_cam = error.cause
    limits = {"without_cam": without_cam, "without_gradients": adapter.without_gradients}
    return Imported(replace(grader, spec=spec.model_copy(update=limits)), cam)
