"""The gradient steps of pilot's training: imitation, and PPO (Schulman et al. 2017)."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from branchwork.metabbo.checkpoint import Arrays
from branchwork.metabbo.learned.pilot.features import FEATURES
from branchwork.metabbo.learned.pilot.policy import LAYERS, TEMPERATURE
from branchwork.metabbo.learned.pilot.settings import PilotSettings
from branchwork.metabbo.outcomes import Floats

_MEMORY = 40_000  # decisions; one round's are too few to fit the critic on, or to imitate
_FITTING_LR = 2e-3
_SMOOTHING = 0.03  # every allowed action keeps some chance, so that PPO can find out what it is worth


@dataclass
class Experience:
    """One episode, with an entry for each decision."""

    seen: list[Floats] = field(default_factory=list)
    """The features, and after them the critic's hints."""
    allowed: list[list[bool]] = field(default_factory=list)
    actions: list[int] = field(default_factory=list)
    """The policy's, or in imitation the teacher's."""
    importance: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    """The score before each decision and at the end. A decision's reward is the rise that follows it."""


class PilotLearner:
    def __init__(self, weights: Arrays, settings: PilotSettings) -> None:
        self._settings = settings
        self._weights = {name: torch.tensor(weights[name], requires_grad=True) for name in sorted(weights)}
        self._adams = {
            network: torch.optim.AdamW(self._of(network), fused=True) for network in ("actor", "critic")
        }
        self._memory: dict[str, Tensor] = {}

    def weights(self) -> Arrays:
        return {name: tensor.detach().numpy().copy() for name, tensor in self._weights.items()}

    def snapshot(self) -> Arrays:
        moments = {
            f"adam/{network}/{index}/{name}": tensor.numpy()
            for network, adam in self._adams.items()
            for index, state in adam.state_dict()["state"].items()
            for name, tensor in state.items()
        }
        return self.weights() | moments | {f"memory/{k}": v.numpy() for k, v in self._memory.items()}

    def restore(self, arrays: Arrays) -> None:
        self._memory = {
            key.removeprefix("memory/"): torch.tensor(array)
            for key, array in arrays.items()
            if "memory/" in key
        }
        for name, tensor in self._weights.items():
            tensor.data.copy_(torch.tensor(arrays[name]))
        for network, adam in self._adams.items():
            moments: dict[int, dict[str, Tensor]] = {}
            for key in (key for key in arrays if key.startswith(f"adam/{network}/")):
                index, name = key.split("/")[2:]
                moments.setdefault(int(index), {})[name] = torch.tensor(arrays[key])
            adam.load_state_dict(adam.state_dict() | {"state": moments})

    def imitate(self, played: list[Experience], progress: float, generator: torch.Generator) -> None:
        """`progress` is the share of the rounds that are over."""
        self._remember(played, generator)
        for _ in range(50 * self._settings.epochs):
            rows = self._sample(generator)
            log_chances = self._log_chances(rows, temperature=1)
            others = (log_chances * rows["allowed"]).sum(1) / rows["allowed"].sum(1)
            likelihood = log_chances.gather(1, rows["actions"]).flatten().lerp(others, _SMOOTHING)
            loss = -(likelihood * rows["importance"]).sum() / rows["importance"].sum()
            self._step("actor", loss, _FITTING_LR * (1 - 0.9 * progress), decay=0.1)

    def improve(self, played: list[Experience], progress: float, generator: torch.Generator) -> None:
        settings, latest = self._settings, self._remember(played, generator)
        advantages = latest["advantages"] - latest["advantages"].mean()
        latest["advantages"] = advantages / (advantages.std(correction=0) + 1e-8)
        with torch.no_grad():
            latest["before"] = self._log_chances(latest, TEMPERATURE).gather(1, latest["actions"]).flatten()
        for _ in range(settings.epochs):
            order = torch.randperm(len(advantages), generator=generator)
            for chosen in order.chunk(-(-len(order) // settings.minibatch)):
                rows = {name: column[chosen] for name, column in latest.items()}
                log_chances = self._log_chances(rows, TEMPERATURE)
                ratios = (
                    (log_chances.gather(1, rows["actions"]).flatten() - rows["before"]).clamp(max=5).exp()
                )
                clipped = ratios.clamp(1 - settings.clip, 1 + settings.clip)
                objective = torch.minimum(ratios * rows["advantages"], clipped * rows["advantages"])
                objective = objective - settings.entropy * (log_chances.exp() * log_chances).sum(1)
                self._step("actor", -objective.mean(), settings.lr * (1 - 0.8 * progress), decay=0)

    def _remember(self, played: list[Experience], generator: torch.Generator) -> dict[str, Tensor]:
        """Add a round to the memory and fit the critic. Returns the round, as columns."""
        latest = {
            "seen": torch.tensor(np.concatenate([one.seen for one in played]), dtype=torch.float32),
            "allowed": torch.tensor([row for one in played for row in one.allowed]),
            "actions": torch.tensor([[action] for one in played for action in one.actions]),
            # A long series of restarts would otherwise drown the few decisions of a short episode.
            "importance": torch.tensor(
                [weight / len(one.actions) ** 0.5 for one in played for weight in one.importance]
            ),
        }
        with torch.no_grad():
            values = self._forward("critic", latest["seen"]).flatten()
        latest["advantages"] = _advantages(played, values.tolist(), self._settings.gae_lambda)
        latest["returns"] = _advantages(played, values.tolist(), 0.97) + values
        self._memory = {
            name: torch.cat([self._memory.get(name, column[:0]), column])[-_MEMORY:]
            for name, column in latest.items()
        }
        for _ in range(12 * self._settings.epochs):
            rows = self._sample(generator)
            errors = self._forward("critic", rows["seen"]).flatten() - rows["returns"]
            self._step("critic", errors.square().mean(), _FITTING_LR / 2, decay=0.5)
        return latest

    def _sample(self, generator: torch.Generator) -> dict[str, Tensor]:
        rows = torch.randint(len(self._memory["seen"]), (self._settings.minibatch,), generator=generator)
        return {name: column[rows] for name, column in self._memory.items()}

    def _of(self, network: str) -> list[Tensor]:
        return [tensor for name, tensor in self._weights.items() if name.startswith(network)]

    def _forward(self, network: str, x: Tensor) -> Tensor:
        for layer in range(LAYERS):
            weight, bias = (self._weights[f"{network}.{layer}.{name}"] for name in ("weight", "bias"))
            x = torch.addmm(bias, x.tanh() if layer else x, weight)
        return x if network == "actor" else x / 4  # the rewards to come are a few tenths

    def _log_chances(self, rows: dict[str, Tensor], temperature: float) -> Tensor:
        logits = self._forward("actor", rows["seen"][:, :FEATURES]) / temperature
        return logits.masked_fill(~rows["allowed"], -1e4).log_softmax(1)

    def _step(self, network: str, loss: Tensor, lr: float, decay: float) -> None:
        adam = self._adams[network]
        adam.param_groups[0].update(lr=lr, weight_decay=decay)
        adam.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self._of(network), 1.0)
        adam.step()


def _advantages(played: list[Experience], values: list[float], decay: float) -> Tensor:
    """Generalised advantage estimates without discount, for the decisions of all episodes in a row."""
    estimates: list[float] = []
    for one in reversed(played):
        estimate = following = 0.0
        for reward in np.diff(one.scores)[::-1].tolist():
            value = values.pop()
            estimate, following = reward + following - value + decay * estimate, value
            estimates.append(estimate)
    return torch.tensor(estimates[::-1])
