"""ProRSeg (Jiang et al. 2023): recurrent networks that refine a field and a segmentation together, step by step."""

from typing import TypeAlias

import torch
from torch import Tensor, nn
from torch.nn import functional
from voxelmorph.nn.functional import integrate_vec

from organmotion.learning import layers
from organmotion.learning.layers import Network, Stage

Memory: TypeAlias = tuple[Tensor, Tensor] | None
"""An LSTM's output and its cell state. There is none before the first step."""
_LEVELS = 3
_PRIOR_LOGIT = 3.0


class ConvLstm(nn.Module):
    def __init__(self, inputs: int, features: int) -> None:
        super().__init__()
        self.from_input = nn.Conv3d(inputs, 4 * features, 3, padding=1)
        self.from_memory = nn.Conv3d(features, 4 * features, 3, padding=1, bias=False)

    def forward(self, given: Tensor, memory: Memory) -> tuple[Tensor, Tensor]:
        gates = self.from_input(given) if memory is None else self.from_input(given) + self.from_memory(memory[0])
        keep, admit, show, news = gates.chunk(4, dim=1)
        state = admit.sigmoid() * news.tanh()
        if memory is not None:
            state = state + keep.sigmoid() * memory[1]
        return show.sigmoid() * state.tanh(), state


class RecurrentUNet(nn.Module):
    """A U-Net whose encoder has a convolutional LSTM at each level. Its output starts near zero."""

    def __init__(self, inputs: int, features: int, outputs: int) -> None:
        super().__init__()
        self.encoder = nn.ModuleList(ConvLstm(features if level else inputs, features) for level in range(_LEVELS))
        self.decoder = nn.ModuleList(nn.Conv3d(2 * features, features, 3, padding=1) for _ in range(_LEVELS - 1))
        self.head = nn.Conv3d(features, outputs, 3, padding=1, bias=False)
        nn.init.normal_(self.head.weight, std=0.01)

    def forward(self, given: Tensor, memories: list[Memory]) -> Tensor:
        """The output for this step. It updates `memories`, which has one for each level."""
        skips: list[Tensor] = []
        for level, lstm in enumerate(self.encoder):
            memories[level] = memory = lstm(functional.avg_pool3d(skips[-1], 2) if skips else given, memories[level])
            skips.append(memory[0])
        rising = skips.pop()
        for convolution in self.decoder:
            joined = torch.cat([functional.interpolate(rising, scale_factor=2), skips.pop()], dim=1)
            rising = functional.leaky_relu(convolution(joined), 0.2)
        return self.head(rising)


class ProRSeg(Network):
    def __init__(self, features: int, derivatives: bool, refinements: int, n_labels: int) -> None:
        super().__init__()
        self.derivatives, self.refinements, pair = derivatives, refinements, layers.PAIR_CHANNELS
        self.registration = RecurrentUNet(pair, features // 2, 3)
        self.segmentation = RecurrentUNet(pair + n_labels, features // 8, n_labels) if n_labels else None

    def forward(self, fixed: Tensor, moving: Tensor) -> list[Stage]:
        of_registration: list[Memory] = [None] * _LEVELS
        of_segmentation: list[Memory] = [None] * _LEVELS
        pair, stages = layers.pair_in_cells(fixed, moving[:, :1], self.derivatives), []
        total = torch.zeros_like(pair[:, :3])
        for _ in range(self.refinements):
            step = integrate_vec(self.registration(pair, of_registration), layers.INTEGRATION_STEPS)
            total = step + layers.warp_tensor(total, step)  # composed, so the moving image is interpolated only once
            field = layers.CELL * layers.in_voxels(total)
            warped, logits = layers.warp_tensor(moving, field), None
            pair = layers.pair_in_cells(fixed, warped[:, :1].detach(), self.derivatives)
            if self.segmentation and (labels := warped[:, 1:]).numel():
                given = torch.cat([pair, functional.avg_pool3d(labels, layers.CELL)], dim=1)
                logits = _PRIOR_LOGIT * (2 * labels - 1) + layers.in_voxels(self.segmentation(given, of_segmentation))
            stages.append(Stage(field, warped, logits))
        return stages
