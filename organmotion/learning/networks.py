"""Making a network on a device, and turning it into plain arrays and back."""

import re
from collections.abc import Mapping

import torch

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError, SettingError
from organmotion.learning.layers import Network
from organmotion.learning.prorseg import ProRSeg
from organmotion.learning.settings import NetworkSettings
from organmotion.learning.voxelmorph import VoxelMorph
from organmotion.learning.weights import Weights


def chosen_device(name: str = "auto") -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if not re.fullmatch(r"cpu|cuda(:(0|[1-9][0-9]?))?", name):
        raise SettingError(f"Unknown device {name!r}. Choose auto, cpu, cuda, or one GPU, such as cuda:1.")
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise SettingError(f"PyTorch finds no GPU {name}. Install its CUDA build, or choose the device cpu.")
    return device


def new_network(settings: NetworkSettings, n_labels: int, device: torch.device) -> Network:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(settings.seed)
        network = (
            VoxelMorph(settings.features, settings.derivatives)
            if settings.method == "voxelmorph"
            else ProRSeg(settings.features, settings.derivatives, settings.refinements, n_labels)
        )
    return network.to(device, memory_format=torch.channels_last_3d)  # type: ignore[call-overload]


def loaded_network(weights: Weights, device: torch.device) -> Network:
    network = new_network(weights.settings, len(weights.labels), device)
    try:
        network.load_state_dict({name: torch.from_numpy(array) for name, array in weights.network.items()})
    except (RuntimeError, TypeError) as error:
        raise InputError(f"The parameters in {weights.folder} do not fit its network. Train it again.") from error
    return network


def as_arrays(tensors: Mapping[str, torch.Tensor]) -> dict[str, Array]:
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}
