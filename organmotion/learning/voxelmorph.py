"""VoxelMorph (Balakrishnan et al. 2019), as its authors' package builds it."""

import torch
from torch import Tensor, nn
from voxelmorph.nn.models import VxmPairwise

from organmotion.learning import layers
from organmotion.learning.layers import Network, Stage


class VoxelMorph(Network):
    def __init__(self, features: int, derivatives: bool) -> None:
        super().__init__()
        self.derivatives = derivatives
        self.pairwise = VxmPairwise(
            ndim=3,
            source_channels=layers.PAIR_CHANNELS // 2,
            target_channels=layers.PAIR_CHANNELS // 2,
            nb_features=(features, features),
            activations=nn.LeakyReLU(0.2),
            integration_steps=layers.INTEGRATION_STEPS,
            # Its linear upsampling stretches with the size of the input, so a patch and a tile would differ.
            unet_kwargs={"upsample_mode": "nearest"},
        )
        # The package's initial weights are so small that training would need hundreds of steps to start.
        *hidden, last, flow = (
            layer
            for part in (self.pairwise.model, self.pairwise.flow_layer)
            for layer in part.modules()
            if isinstance(layer, nn.Conv3d)
        )
        with torch.no_grad():
            for layer in (*hidden, last):
                nn.init.kaiming_normal_(layer.weight, 0.2)
                nn.init.zeros_(layer.get_parameter("bias"))
            last.weight.mul_(0.1)
            nn.init.dirac_(flow.weight).mul_(0.1)

    def forward(self, fixed: Tensor, moving: Tensor) -> list[Stage]:
        pair = layers.pair_in_cells(fixed, moving[:, :1], self.derivatives)
        field = layers.CELL * layers.in_voxels(self.pairwise(*pair.chunk(2, dim=1)))
        return [Stage(field, layers.warp_tensor(moving, field))]
