"""Training a network, one batch of patches at a time."""

import math
from collections.abc import Sequence

import numpy as np
import torch

from organmotion.core.arrays import Array
from organmotion.core.errors import InputError, RegistrationError
from organmotion.learning.losses import Batch, losses_of
from organmotion.learning.networks import as_arrays, loaded_network, new_network
from organmotion.learning.samples import Source, with_fresh_noise
from organmotion.learning.settings import NetworkSettings
from organmotion.learning.weights import Weights

_WARM_UP_STEPS = 30
_MOST_GRADIENT = 1.0
_DIVERGED = "The training diverged. Train again, or resume its checkpoint, with a lower `learning_rate`."
_MOMENTS = ("step", "exp_avg", "exp_avg_sq")


class Trainer:
    """A network and its optimiser. Patches depend only on the seed and the step, so resuming changes no result."""

    def __init__(
        self, settings: NetworkSettings, n_labels: int, device: torch.device, earlier: Weights | None = None
    ) -> None:
        self.settings, self.device = settings, device
        self.network = loaded_network(earlier, device) if earlier else new_network(settings, n_labels, device)
        self.steps: int = earlier.steps if earlier else 0
        self._optimiser = torch.optim.Adam(self.network.parameters(), betas=(0.9, 0.99))
        if earlier:
            self._restore_optimiser(earlier)

    def step(self, sources: Sequence[Source], share_done: float) -> dict[str, float]:
        """Train on one batch, and return its losses. The learning rate falls to 0 as `share_done` reaches 1."""
        pace = min((self.steps + 1) / _WARM_UP_STEPS, 1) * (1 + math.cos(math.pi * share_done)) / 2
        self._optimiser.param_groups[0]["lr"] = pace * self.settings.learning_rate
        losses = self.descend(self.batch(sources))
        self.steps += 1
        values = {name: loss.item() for name, loss in losses.items()}
        if not math.isfinite(sum(values.values())):
            raise RegistrationError(_DIVERGED)
        return values

    def batch(self, sources: Sequence[Source]) -> Batch:
        settings, rng = self.settings, np.random.default_rng((self.settings.seed, self.steps))
        samples = [
            with_fresh_noise(sources[index].sample(rng, settings.patch_voxels, settings.true_fields), rng)
            for index in rng.integers(len(sources), size=settings.batch)
        ]
        parts = (np.stack([getattr(sample, name) for sample in samples]) for name in Batch._fields)
        return Batch(*(torch.from_numpy(part).to(self.device, torch.float32) for part in parts))

    def descend(self, batch: Batch) -> dict[str, torch.Tensor]:
        losses = losses_of(self.network(batch.fixed[:, :1], batch.moving), batch, self.settings)
        self._optimiser.zero_grad()
        torch.stack(list(losses.values())).sum().backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), _MOST_GRADIENT)
        self._optimiser.step()
        return losses

    def check_finite(self) -> None:
        if not all(parameter.isfinite().all() for parameter in self.network.parameters()):
            raise RegistrationError(_DIVERGED)

    def optimiser_arrays(self) -> dict[str, Array]:
        state = self._optimiser.state_dict()["state"]
        return as_arrays({f"{number}.{name}": own[name] for number, own in state.items() for name in _MOMENTS})

    def _restore_optimiser(self, earlier: Weights) -> None:
        stored, state = earlier.optimiser, {}
        for number, parameter in enumerate(self.network.parameters()):
            # Copied, since the optimiser changes them in place.
            own = {name: torch.tensor(stored[key]) for name in _MOMENTS if (key := f"{number}.{name}") in stored}
            if own and [part.shape for part in own.values()] != [(), parameter.shape, parameter.shape]:
                raise InputError(f"The optimiser's state in {earlier.folder} does not fit its network. Train again.")
            state[number] = own
        self._optimiser.load_state_dict({**self._optimiser.state_dict(), "state": state})
