"""Eight-turn rollouts: Branchwork beside TRL's multi-turn path, on the same model and the same tokens.

    python benchmarks/grpo/rollout_speed.py --model HuggingFaceTB/SmolLM2-135M-Instruct --rollouts 4

A small model cannot keep up eight valid turns, so both sides are made to write the solver's moves; every
forward pass is still made. Each rollout has a puzzle of its own, which leaves out what Branchwork saves
by sharing work within a group. The turns are bare tool calls, which drafts guess well: `--draft-tokens 0`
shows what is left for turns that never repeat.
"""

import argparse
import time
from contextlib import contextmanager
from statistics import median
from tempfile import TemporaryDirectory

import torch
from datasets import Dataset
from forcing import forced
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import qwen3_template

from branchwork.grpo import Generator, Recipe
from branchwork.grpo.chat import Chat
from branchwork.grpo.models import new_policy
from branchwork.grpo.policy import Policy
from branchwork.grpo.puzzles.environment import PuzzleEnvironment
from branchwork.grpo.puzzles.items import solution
from branchwork.grpo.puzzles.sokoban import Sokoban
from branchwork.grpo.puzzles.turns import write_call
from branchwork.grpo.rollouts import Start, roll_out
from branchwork.grpo.tasks import Task

TURNS = 8
CALLS = "{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
# The model's own format with tool calls added, and results as the user's messages, as in Branchwork.
TINY_TEMPLATE = (
    "{% for m in messages %}{{ m.content }}" + CALLS + "{{ eos_token if m.role == 'assistant' }}{% endfor %}"
)
CHATML_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ 'user' if m.role == 'tool' else m.role }}\n{{ m.content }}"
    + CALLS
    + "<|im_end|>\n{% endfor %}{{ '<|im_start|>assistant\n' if add_generation_prompt }}"
)


class Environment:
    """Branchwork's puzzle, as TRL wants it."""

    def reset(self, board: str, **_) -> str:
        self._puzzle = PuzzleEnvironment()
        return as_text(self._puzzle.reset({"initial_state": board}))

    def move(self, direction: str) -> str:
        """Make a move.

        Args:
            direction: Up, Down, Left or Right.
        """
        return as_text(self._puzzle.step(write_call(direction)))


class Generated(Exception):  # stops TRL before it scores the rollouts
    pass


def as_text(message):
    return f"{message.text}{message.picture.text()}\n"


def scripts(policy, puzzles):
    return [
        [token for move in solution(puzzle)[:TURNS] for token in policy.chat.turn(write_call(move)).tokens]
        for puzzle in puzzles
    ]


@contextmanager
def forcing(policy, puzzles):
    """For TRL: raise the logit of each row's next scripted token."""
    columns = iter(torch.tensor(scripts(policy, puzzles)).T)

    def favour(_module, _inputs, logits):
        tokens = next(columns)
        logits[torch.arange(len(tokens)), :, tokens] += 1000

    with policy.model.get_output_embeddings().register_forward_hook(favour):
        yield


def run_branchwork(policy, recipe, puzzles):
    starts = [Start(Task("", {"initial_state": one.text()}), seed) for seed, one in enumerate(puzzles)]
    with forced(scripts(policy, puzzles)):
        start = time.process_time()
        rollouts = roll_out(policy, starts, recipe)
        seconds = time.process_time() - start
    return seconds, [[token for span in rollout.spans for token in span.tokens] for rollout in rollouts]


def run_trl(trainer, policy, puzzles):
    generate = type(trainer)._generate

    def timed(prompts):
        start = time.process_time()
        prompt_ids, completion_ids, *_ = generate(trainer, prompts)
        seconds = time.process_time() - start
        raise Generated(seconds, [[*a, *b] for a, b in zip(prompt_ids, completion_ids, strict=True)])

    trainer._generate = timed
    with forcing(policy, puzzles):
        try:
            trainer._generate_and_score_completions([{"board": puzzle.text()} for puzzle in puzzles])
        except Generated as result:
            return result.args


def trl_trainer(policy, recipe, folder):
    tokenizer = policy.chat.tokenizer
    anchor = "######\n" if recipe.model == "tiny" else qwen3_template["start_anchor"]
    tokenizer.response_template = qwen3_template | {"start_anchor": anchor}
    config = GRPOConfig(
        folder,
        max_completion_length=1500,
        max_tool_calling_iterations=TURNS - 1,
        gradient_checkpointing=False,
        use_cpu=True,
        bf16=False,
        report_to="none",
    )
    trainer = GRPOTrainer(
        policy.model,
        lambda **_: [],
        args=config,
        processing_class=tokenizer,
        train_dataset=Dataset.from_dict({"board": [""]}),
        environment_factory=Environment,
    )
    trainer.model.eval()
    return trainer


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="tiny", help="tiny, or a model with the ChatML format")
    parser.add_argument("--rollouts", type=int, default=128)
    parser.add_argument("--draft-tokens", type=int, nargs="+", default=[Recipe().draft_tokens])
    parser.add_argument("--repeats", type=int, default=1, help="the sides take turns; medians are shown")
    arguments = parser.parse_args()
    torch.set_num_threads(1)

    items = Generator(min_moves=TURNS + 1, max_moves=TURNS + 2).draw("sokoban", arguments.rollouts, seed=0)
    puzzles = [Sokoban.parse(item["initial_state"]) for item in items]
    recipe = Recipe(model=arguments.model, max_turns=TURNS, rollout_batch=len(puzzles))
    policy = new_policy(recipe, puzzles, seed=0)
    policy.chat.tokenizer.chat_template = TINY_TEMPLATE if recipe.model == "tiny" else CHATML_TEMPLATE

    def with_cold_caches():
        chat = Chat(policy.chat.tokenizer, recipe, pictures=False, stop_tokens=())
        return Policy(policy.model, chat, policy.device)

    theirs, ours = [], {size: [] for size in arguments.draft_tokens}
    with TemporaryDirectory() as folder:
        trainer = trl_trainer(policy, recipe, folder)
        for _ in range(arguments.repeats):
            seconds, their_tokens = run_trl(trainer, policy, puzzles)
            theirs.append(seconds)
            for size, times in ours.items():
                seconds, tokens = run_branchwork(
                    with_cold_caches(), recipe.replace(draft_tokens=size), puzzles
                )
                assert tokens == their_tokens, "the two sides played different conversations"
                times.append(seconds)

    print(f"{recipe.model}: {len(puzzles)} rollouts of {TURNS} turns and about {len(tokens[0])} tokens")
    print(f"TRL: {median(theirs):.2f} CPU seconds on one thread")
    for size, times in ours.items():
        ratios = [slow / fast for slow, fast in zip(theirs, times, strict=True)]
        spread = f"{median(ratios):.1f} ({min(ratios):.1f} to {max(ratios):.1f})"
        print(f"Branchwork, draft_tokens {size}: {median(times):.2f}, ratio {spread}")


if __name__ == "__main__":
    main()
