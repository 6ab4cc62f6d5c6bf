"""Pilot's training loop. Interrupted and resumed, it ends on the very weights of an unbroken run.

An untrained policy imitates the `Teacher` on the states that it reaches itself (DAgger, Ross et al. 2011). A
trained one improves by PPO. The reward is the fall of the best point's true error on a log scale, where 1
spans all of COCO's targets. Episodes differ in dimension, budget and length, so they are played one by one.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np
import torch

from branchwork.config.base import Frozen
from branchwork.metabbo.checkpoint import Checkpoint, read_arrays, write_arrays
from branchwork.metabbo.learned.pilot.actions import CONTINUE, RESUME_BEST
from branchwork.metabbo.learned.pilot.episodes import PilotEpisode, PilotTask, share_of_targets
from branchwork.metabbo.learned.pilot.features import FEATURES, features
from branchwork.metabbo.learned.pilot.generated import TRAITS
from branchwork.metabbo.learned.pilot.learner import Experience, PilotLearner
from branchwork.metabbo.learned.pilot.policy import PilotPolicy, new_network
from branchwork.metabbo.learned.pilot.portfolio import Portfolio
from branchwork.metabbo.learned.pilot.settings import PilotSettings
from branchwork.metabbo.learned.pilot.teacher import Teacher
from branchwork.runtime.seeds import derive_seed

_HINTS = TRAITS + 3  # what the critic is told and the policy is not: the kind of problem and the true errors
_TAUGHT_ROUNDS = 2  # in which the teacher's choices are also the ones taken


class Round(Frozen):
    episode: int
    """How many have been played so far."""
    seconds: float
    targets_reached: float


class _PilotProgress(Frozen):
    format: Literal[1] = 1
    curve: tuple[Round, ...]


@dataclass
class _RecordingChooser:
    """Chooses an episode's actions, and keeps what learning needs."""

    episode: PilotEpisode
    policy: PilotPolicy
    teacher: Teacher | None
    obeys: bool
    played: Experience = field(default_factory=Experience)

    def __call__(self, portfolio: Portfolio, rng: np.random.Generator) -> int:
        seen, allowed, played = features(portfolio), portfolio.allowed(), self.played
        action = taught = self.policy.sample(seen, allowed, rng)
        if self.teacher:
            taught = self.teacher(portfolio)
        # Wrongly leaving the run that holds the best point costs more than other mistakes do.
        keeps_leader = taught == RESUME_BEST or (taught == CONTINUE and portfolio.active is portfolio.leader)
        points = np.stack([portfolio.best_x, portfolio.active.x if portfolio.active else portfolio.best_x])
        best, active = self.episode.error(points).tolist()
        hints = [4 * _score(best) - 1, math.log10(abs(best) + 1e-9) / 3, math.log10(abs(active) + 1e-9) / 3]
        played.seen.append(np.concatenate([seen, self.episode.traits, hints]))
        played.allowed.append(allowed)
        played.actions.append(taught)
        played.importance.append(2.5 if keeps_leader else 1)
        played.scores.append(_score(best))
        return taught if self.obeys else action


def _score(error: float) -> float:
    return min(max((2 - math.log10(max(error, 1e-9))) / 10, 0), 1)


def train(
    start: Checkpoint,
    tasks: Sequence[PilotTask],
    settings: PilotSettings,
    *,
    seed: int,
    resume: Path,
    on_round: Callable[[Sequence[Round]], None],
) -> Checkpoint:
    """Train on from `start`. The file `resume` is written after each round, and read if it is there."""
    critic = new_network("critic", FEATURES + _HINTS, 1, start.provenance.origin)
    learner = PilotLearner(critic | PilotPolicy.load(start).weights, settings)
    curve: list[Round] = []
    if resume.exists():
        arrays, note = read_arrays(resume)
        learner.restore(arrays)
        curve = list(_PilotProgress.model_validate_json(note).curve)
        on_round(curve)
    imitates = start.weights is None
    rounds = settings.imitation if imitates else settings.rounds
    order = np.random.default_rng(derive_seed(seed, "order")).permutation(len(tasks))
    began = time.process_time() - (curve[-1].seconds if curve else 0)
    while (done := len(curve)) < rounds:
        policy, played, errors = PilotPolicy(learner.weights()), [], []
        for number in range(done * settings.episodes, (done + 1) * settings.episodes):
            episode = PilotEpisode(tasks[order[number % len(order)]])
            teacher = Teacher(episode.generated) if imitates and episode.generated else None
            player = _RecordingChooser(episode, policy, teacher, obeys=done < _TAUGHT_ROUNDS)
            errors.append(episode.play(player, derive_seed(seed, number)))
            player.played.scores.append(_score(errors[-1]))
            if player.played.actions and (teacher or not imitates):
                played.append(player.played)
        if played:
            generator = torch.Generator().manual_seed(derive_seed(seed, "round", done))
            (learner.imitate if imitates else learner.improve)(played, done / rounds, generator)
        reached = float(np.mean([share_of_targets(error) for error in errors]))
        seconds = time.process_time() - began
        curve.append(Round(episode=(done + 1) * settings.episodes, seconds=seconds, targets_reached=reached))
        write_arrays(resume, learner.snapshot(), _PilotProgress(curve=tuple(curve)).model_dump_json())
        on_round(curve)
    provenance = start.provenance.replace(
        seconds=start.provenance.seconds + curve[-1].seconds,
        functions=sorted({*start.provenance.functions, *(task.function for task in tasks if task.function)}),
    )
    return Checkpoint(provenance, learner.weights())
