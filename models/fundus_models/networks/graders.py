"""Build a grader's network from its specification."""

import timm
from torch import nn

from fundus_models.networks.foreign import build_factory
from fundus_models.networks.pretrained import timm_arguments
from fundus_models.specs import FactoryNetwork, GraderNetwork, TimmNetwork


def build_grader(network: GraderNetwork, outputs: int, pretrained: bool | str = False) -> nn.Module:
    """`pretrained` is False for random weights, True for the model hub's, or the path of a local file."""
    match network:
        case TimmNetwork():
            return _timm_grader(network, outputs, pretrained)
        case FactoryNetwork():
            return build_factory(network)


def _timm_grader(network: TimmNetwork, outputs: int, pretrained: bool | str) -> nn.Module:
    arguments = timm_arguments(network.backbone, pretrained) | network.options
    if network.hidden_units is None:
        return timm.create_model(network.backbone, num_classes=outputs, **arguments)
    backbone = timm.create_model(network.backbone, num_classes=0, **arguments)
    hidden = nn.Linear(backbone.head_hidden_size, network.hidden_units)
    return nn.Sequential(backbone, hidden, nn.ReLU6(), nn.Linear(network.hidden_units, outputs))


def new_layers(network: nn.Module) -> list[nn.Module]:
    """The layers that pretraining does not supply, which train while the backbone is frozen."""
    return list(network)[1:] if isinstance(network, nn.Sequential) else [network.get_classifier()]  # type: ignore[operator]
