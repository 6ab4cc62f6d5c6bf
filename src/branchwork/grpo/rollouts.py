"""Many episodes at once, played by the model or demonstrated by their environment."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import NamedTuple

import torch
from torch import Tensor

from branchwork.errors import UserError
from branchwork.grpo.chat import Chat, Span, length
from branchwork.grpo.decoder import CachedPrefix, Decoder, Request
from branchwork.grpo.drafts import Drafter
from branchwork.grpo.episode import Episode
from branchwork.grpo.packing import common_length, without_first
from branchwork.grpo.policy import Policy
from branchwork.grpo.recipe import Recipe
from branchwork.grpo.rewards import Played
from branchwork.grpo.tasks import Task, start_conversation
from branchwork.grpo.user_code import CallFailed

_MOST_DEMONSTRATED = 10**6  # turns; a demonstration is limited by the context alone


class Start(NamedTuple):
    """A task, and the seed of one rollout on it. Without a seed the model plays greedily."""

    task: Task
    seed: int | None = None


@dataclass
class TokenRollout:
    """An episode, and the very tokens that the model read and wrote in it."""

    episode: Episode
    spans: list[Span]

    @property
    def log_probs(self) -> list[float]:
        """The log-probability of each token that the model wrote."""
        return [value for span in self.spans for value in span.log_probs or ()]

    def played(self, task: Task) -> Played:
        """This rollout in the form that reward functions take."""
        written = [token for span in self.spans if span.log_probs for token in span.tokens]
        return Played(task, self.episode, written)


def roll_out(policy: Policy, starts: Sequence[Start], recipe: Recipe) -> list[TokenRollout]:
    """Play every start to its end.

    Each has its own random stream, so what else is in the batch reaches it only through rounding. In
    float32 that almost never changes a token. In bfloat16 it moves log-probabilities by hundredths, and does.
    """
    context_limit = policy.context_limit(recipe.max_context)
    rollouts = []
    for first in range(0, len(starts), recipe.rollout_batch):
        batch = starts[first : first + recipe.rollout_batch]
        players = [_Player(start, policy.chat, recipe, context_limit) for start in batch]
        _play(Decoder(policy), players, policy, recipe)
        rollouts += [player.rollout for player in players]
    return rollouts


def demonstrate(chat: Chat, recipe: Recipe, task: Task, context_limit: int) -> list[Span]:
    """The episode that the task's environment demonstrates; as much as fits."""
    conversation = start_conversation(recipe, task, _MOST_DEMONSTRATED)
    episode = conversation.episode
    try:
        texts = [] if episode.fault else conversation.demonstration()
    except CallFailed as error:
        raise UserError(f"item {task.task_id} has no demonstration for the warm start: {error}") from None
    spans, fitting = list(chat.opening(episode.prompt, episode.tools)), 0
    for text in texts:
        spans.append(chat.turn(text, spans[-1]))
        if length(spans) > context_limit:
            if not fitting:
                raise UserError(
                    f"one turn needs {length(spans)} tokens, and the context holds {context_limit}"
                )
            break
        fitting = len(spans)
        turn = conversation.respond(text)
        if episode.ending:
            break
        spans.append(chat.reply(turn, after=spans[-1].tokens[-1]))
    if episode.fault:
        raise UserError(f"item {task.task_id} cannot be demonstrated for the warm start: {episode.fault}")
    return spans[:fitting]


class _Player:
    """A rollout in progress. The model has read `context`, and reads `unread` next."""

    def __init__(self, start: Start, chat: Chat, recipe: Recipe, context_limit: int) -> None:
        self._conversation = start_conversation(recipe, start.task)
        episode = self._conversation.episode
        self.context = CachedPrefix()
        self.unread = () if episode.fault else chat.opening(episode.prompt, episode.tools)
        self.rollout = TokenRollout(episode, list(self.unread))
        self.rng = None if start.seed is None else Random(start.seed)
        self.turn: list[tuple[int, float]] = []
        self.drafter = Drafter(chat.stop_tokens)
        self._chat, self._turn_limit = chat, recipe.max_turn_tokens
        self._room = context_limit - length(self.unread)
        if self._room <= 0:
            raise UserError(
                f"the prompt of item {start.task.task_id} has {length(self.unread)} tokens, "
                f"and the context holds {context_limit}"
            )

    def draft(self, most: int) -> tuple[int, ...]:
        """A guess at the next tokens of this turn."""
        most = min(most, self._room - 1, self._turn_limit - len(self.turn) - 1)
        return self.drafter.guess(self.rollout.spans, [token for token, _ in self.turn], most)

    def write(self, token: int, log_prob: float) -> None:
        self.turn.append((token, log_prob))
        self.unread = (Span((token,)),)
        self._room -= 1
        if token in self._chat.stop_tokens or len(self.turn) >= self._turn_limit or self._room <= 0:
            self._end_turn()

    def _end_turn(self) -> None:
        tokens, log_probs = zip(*self.turn, strict=True)
        self.turn, spans = [], self.rollout.spans
        turn = self._conversation.respond(self._chat.read(tokens, spans[-1]))
        spans.append(Span(tokens, log_probs=log_probs))
        if not self.rollout.episode.ending:
            reply = self._chat.reply(turn, after=tokens[-1])
            self._room -= len(reply.tokens)
            if self._room <= 0:
                self._conversation.end("context")
            else:
                spans.append(reply)
                self.unread = (*self.unread, reply)


def _play(decoder: Decoder, players: list[_Player], policy: Policy, recipe: Recipe) -> None:
    if players := [player for player in players if not player.rollout.episode.ending]:
        _read_common_opening(decoder, players, policy.picture_token)
    while players := [player for player in players if not player.rollout.episode.ending]:
        # Mixing those who read a message with those who read one token would be mostly padding.
        writers = [player for player in players if player.turn]
        readers = [player for player in players if not player.turn]
        batch = max(writers, readers, key=len)
        most = recipe.draft_tokens // len(batch) - 1
        drafts = [player.draft(most) if most > 0 else () for player in batch]
        if 2 * sum(map(bool, drafts)) < len(batch):  # the rows without one would be padded to match
            drafts = [()] * len(batch)
        _advance(decoder, batch, drafts, recipe.temperature)


def _advance(
    decoder: Decoder, batch: list[_Player], drafts: list[tuple[int, ...]], temperature: float
) -> None:
    """One pass of the model. Each player writes a token, and one more for each that its draft had right.

    Every token is still sampled from the model with the player's own next random number, so drafts
    change the time that a rollout takes and not the rollout.
    """
    requests = [
        Request(player.context, player.unread, draft) for player, draft in zip(batch, drafts, strict=True)
    ]
    contexts, logits, firsts = decoder.read(requests)
    going, right = list(range(len(batch))), 0
    while going:
        rows = logits[[firsts[one] + right for one in going]] / temperature
        tokens, log_probs = _sample(rows, [batch[one] for one in going])
        onward = []
        for one, token, log_prob in zip(going, tokens, log_probs, strict=True):
            player, draft = batch[one], drafts[one]
            player.write(token, log_prob)
            if right < len(draft) and token == draft[right]:
                onward.append(one)
            else:
                player.context = contexts[one].without_last(len(draft) - right)
                player.drafter.learn(len(draft), right)
        going, right = onward, right + 1


def _read_common_opening(decoder: Decoder, players: list[_Player], picture_token: int | None) -> None:
    """Read the instructions, with which all prompts begin, once for all."""
    openings = [player.unread[0].tokens[:-1] for player in players]
    common = min(openings)[: common_length(min(openings), max(openings))]
    if picture_token in common:
        common = common[: common.index(picture_token)]
    if common:
        (context,), _, _ = decoder.read([Request(CachedPrefix(), (Span(common),))])
        for player in players:
            player.context, player.unread = context, tuple(without_first(player.unread, len(common)))


def _sample(logits: Tensor, players: Sequence[_Player]) -> tuple[list[int], list[float]]:
    """A token for each row of `logits`, by inverting its distribution at a draw from the player's stream."""
    log_probs = logits.log_softmax(dim=1)
    cumulative = log_probs.exp().cumsum(dim=1)
    if not cumulative[:, -1].isfinite().all():
        raise UserError("the model's probabilities are not numbers: lower lr, or set precision to float32")
    draws = logits.new_tensor([[1 - player.rng.random() if player.rng else 0] for player in players])
    sampled = torch.searchsorted(cumulative, draws * cumulative[:, -1:])
    tokens = sampled if draws.all() else torch.where(draws > 0, sampled, logits.argmax(dim=1, keepdim=True))
    return tokens[:, 0].tolist(), log_probs.gather(1, tokens)[:, 0].tolist()
