"""Many episodes at once, played by the model or demonstrated by the solver."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from branchwork.errors import UserError
from branchwork.grpo.chat import Chat, Span, length
from branchwork.grpo.decoder import Context, Decoder
from branchwork.grpo.episode import Episode
from branchwork.grpo.policy import Policy
from branchwork.grpo.puzzles.items import solution
from branchwork.grpo.puzzles.protocol import Puzzle
from branchwork.grpo.recipe import Recipe
from branchwork.grpo.turns import write_answer, write_call


class Start(NamedTuple):
    """A puzzle, and the seed of one rollout on it. Without a seed the model plays greedily."""

    puzzle: Puzzle
    seed: int | None = None


@dataclass
class Rollout:
    """An episode, and the very tokens that the model read and wrote in it."""

    episode: Episode
    spans: list[Span]

    @property
    def log_probs(self) -> list[float]:
        """Of each token that the model wrote."""
        return [value for span in self.spans for value in span.log_probs or ()]


def roll_out(policy: Policy, starts: Sequence[Start], recipe: Recipe) -> list[Rollout]:
    """Play every start to its end. Each has its own random stream, so batching changes nothing."""
    context_limit = policy.context_limit(recipe.max_context)
    rollouts = []
    for first in range(0, len(starts), recipe.rollout_batch):
        batch = starts[first : first + recipe.rollout_batch]
        players = [_Player(start, policy.chat, recipe, context_limit) for start in batch]
        _play(Decoder(policy), players, policy, recipe.temperature)
        rollouts += [player.rollout for player in players]
    return rollouts


def demonstrate(chat: Chat, puzzle: Puzzle, context_limit: int) -> list[Span]:
    """The episode in which the solver makes its moves one by one, and then answers; as much as fits."""
    moves = solution(puzzle)
    episode = Episode(puzzle, max_turns=len(moves))
    spans = [chat.opening(episode.prompt)]
    for text in [*map(write_call, moves), write_answer(moves)]:
        spans.append(chat.turn(text))
        if length(spans) > context_limit:
            if len(spans) == 2:
                raise UserError(
                    f"one turn needs {length(spans)} tokens, and the context holds {context_limit}"
                )
            return spans[:-2]
        if message := episode.respond(text):
            spans.append(chat.reply(message, after=spans[-1].tokens[-1]))
    return spans


class _Player:
    """A rollout in progress. The model has read `context`, and reads `unread` next."""

    def __init__(self, start: Start, chat: Chat, recipe: Recipe, context_limit: int) -> None:
        episode = Episode(start.puzzle, recipe.max_turns)
        opening = chat.opening(episode.prompt)
        self.context = Context()
        self.unread: tuple[Span, ...] = (opening,)
        self.rollout = Rollout(episode, [opening])
        self.rng = None if start.seed is None else Random(start.seed)
        self.turn: list[tuple[int, float]] = []
        self._chat, self._turn_limit, self._context_limit = chat, recipe.max_turn_tokens, context_limit
        if len(opening.tokens) >= context_limit:
            raise UserError(
                f"the prompt has {len(opening.tokens)} tokens, and the context holds {context_limit}"
            )

    def write(self, token: int, log_prob: float) -> None:
        self.turn.append((token, log_prob))
        self.unread = (Span((token,)),)
        room = self._context_limit - len(self.context) - 1
        if token in self._chat.stop_tokens or len(self.turn) >= self._turn_limit or room <= 0:
            self._end_turn(room)

    def _end_turn(self, room: int) -> None:
        tokens, log_probs = zip(*self.turn, strict=True)
        self.turn = []
        self.rollout.spans.append(Span(tokens, log_probs=log_probs))
        if message := self.rollout.episode.respond(self._chat.decode(tokens)):
            reply = self._chat.reply(message, after=tokens[-1])
            if len(reply.tokens) >= room:
                self.rollout.episode.ending = "context"
            else:
                self.rollout.spans.append(reply)
                self.unread = (*self.unread, reply)


def _play(decoder: Decoder, players: list[_Player], policy: Policy, temperature: float) -> None:
    _read_common_opening(decoder, players, policy.picture_token)
    while players := [player for player in players if not player.rollout.episode.ending]:
        # Mixing those who read a message with those who read one token would be mostly padding.
        writers = [player for player in players if player.turn]
        readers = [player for player in players if not player.turn]
        batch = max(writers, readers, key=len)
        contexts, logits = decoder.read([(player.context, player.unread) for player in batch])
        tokens, log_probs = _sample(logits / temperature, [player.rng for player in batch])
        for player, context, token, log_prob in zip(batch, contexts, tokens, log_probs, strict=True):
            player.context = context
            player.write(token, log_prob)


def _read_common_opening(decoder: Decoder, players: list[_Player], picture_token: int | None) -> None:
    """Read the instructions, which come before the first board, once for all."""
    openings = [player.unread[0] for player in players]
    columns = zip(*(opening.tokens[:-1] for opening in openings), strict=False)
    shared = takewhile(lambda column: len(set(column)) == 1 and column[0] != picture_token, columns)
    common = tuple(column[0] for column in shared)
    context = decoder.read([(Context(), (Span(common),))])[0][0] if common else Context()
    for player, opening in zip(players, openings, strict=True):
        player.context = context
        player.unread = (opening._replace(tokens=opening.tokens[len(common) :]),)


def _sample(logits: Tensor, rngs: Sequence[Random | None]) -> tuple[list[int], list[float]]:
    """A token for each row of `logits`, by inverting its distribution at a draw from its own stream."""
    log_probs = logits.log_softmax(dim=1)
    cumulative = log_probs.exp().cumsum(dim=1)
    draws = logits.new_tensor([[1 - rng.random() if rng else 0] for rng in rngs])
    sampled = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
    tokens = torch.where(draws > 0, sampled, logits.argmax(dim=1, keepdim=True))
    return tokens[:, 0].tolist(), log_probs.gather(1, tokens)[:, 0].tolist()
