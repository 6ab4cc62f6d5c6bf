"""One whole single-turn step (sampling, rewards, update) beside TRL's GRPOTrainer with the same settings.

    python benchmarks/grpo/step_speed.py

Each side runs in a process of its own, on one thread, and trains all weights in float32. TRL goes first;
Branchwork is then made to write the tokens that TRL sampled, so both learn from the same batch.
"""

import argparse
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from tempfile import TemporaryDirectory

QUESTIONS = [
    "A baker fills 7 trays with 12 rolls each, and sells all but 15 of the rolls before noon. "
    "How many rolls did the baker sell? Think step by step.",
    "A train covers 180 kilometres in 2 hours, and then 120 kilometres in the next 2 hours. "
    "What is its average speed over the whole trip? Think step by step.",
]
ITEMS = [{"prompt": [{"role": "user", "content": question}]} for question in QUESTIONS]
GROUP_SIZE, MICRO_BATCH, LR = 8, 8, 1e-6
sampled = {}


def variety(prompts, completion_ids, **_):
    """The share of a completion's tokens that are distinct."""
    for prompt, tokens in zip(prompts, completion_ids, strict=True):
        sampled.setdefault(prompt[0]["content"], []).append(list(tokens))
    return [len(set(tokens)) / len(tokens) for tokens in completion_ids]


def result(seconds, loss, norm):
    return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20, loss, norm


def run_trl(arguments):
    import torch
    from datasets import Dataset
    from transformers import TrainerCallback
    from trl import GRPOConfig, GRPOTrainer

    torch.set_num_threads(1)
    times = []

    class Timer(TrainerCallback):
        def on_step_begin(self, *_, **__):
            times.append(time.process_time())

        on_step_end = on_step_begin

    with TemporaryDirectory() as folder:
        config = GRPOConfig(
            folder,
            model_init_kwargs={"dtype": torch.float32},
            num_generations=GROUP_SIZE,
            per_device_train_batch_size=MICRO_BATCH,
            gradient_accumulation_steps=len(ITEMS) * GROUP_SIZE // MICRO_BATCH,
            max_completion_length=arguments.tokens,
            loss_type="dapo",
            learning_rate=LR,
            max_steps=1,
            gradient_checkpointing=False,
            use_cpu=True,
            bf16=False,
            logging_steps=1,
            save_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        data = Dataset.from_list(ITEMS)
        trainer = GRPOTrainer(arguments.model, variety, args=config, train_dataset=data, callbacks=[Timer()])
        trainer.train()
    logged = trainer.state.log_history[0]
    return result(times[1] - times[0], logged["loss"], logged["grad_norm"]), sampled


def run_branchwork(arguments, completions):
    import torch
    from forcing import forced

    from branchwork.grpo import Recipe
    from branchwork.grpo.models import new_policy
    from branchwork.grpo.rollouts import roll_out
    from branchwork.grpo.tasks import read_tasks
    from branchwork.grpo.trainer import Trainer

    torch.set_num_threads(1)
    recipe = Recipe(
        model=arguments.model,
        reward=f"{__name__}:variety",
        groups=len(ITEMS),
        group_size=GROUP_SIZE,
        micro_batch=MICRO_BATCH,
        max_turn_tokens=arguments.tokens,
        refills=0,
    )
    trainer = Trainer(new_policy(recipe, (), seed=0), recipe, read_tasks(recipe, ITEMS), seed=0)

    def sampler(starts, _version):
        with forced([completions[start.task.item["prompt"][0]["content"]].pop() for start in starts]):
            return roll_out(trainer.policy, starts, recipe)

    began = time.process_time()
    metrics, _ = trainer.reinforce(LR, sampler)
    return result(time.process_time() - began, metrics["loss"], metrics["gradient_norm"])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=32, help="the longest completion")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        theirs, completions = pool.submit(run_trl, arguments).result()
        ours = pool.submit(run_branchwork, arguments, completions).result()
    print(f"{'':<12}{'CPU s':>8}{'peak GiB':>10}{'loss':>14}{'gradient norm':>15}")
    for name, (seconds, memory, loss, norm) in (("Branchwork", ours), ("TRL", theirs)):
        print(f"{name:<12}{seconds:>8.1f}{memory:>10.2f}{loss:>14.8f}{norm:>15.6f}")
    print(
        f"TRL takes {theirs[0] / ours[0]:.1f} times as long, and {theirs[1] / ours[1]:.2f} times the memory"
    )


if __name__ == "__main__":
    main()
