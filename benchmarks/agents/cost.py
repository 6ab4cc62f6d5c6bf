"""The CPU that the default agent takes, on all threads and with its streams, but without a ledger.

python benchmarks/agents/cost.py
"""

import math
import time

from problems import PROBLEMS, Problem

from branchwork.agents import Auto, Context, Random, Recorder

TRIALS, HISTORY = 1000, 10_000
CONDITIONAL = PROBLEMS["conditional"]
MORE = {
    "batch": {"low": 8, "high": 1024, "type": "int", "log": True},
    "smoothing": {"low": 0, "high": 1},
    "activation": {"choices": ["relu", "gelu", "tanh", "silu"]},
}


def larger_loss(x):
    more = math.log2(x["batch"] / 64) ** 2 / 20 + x["smoothing"] ** 2 + (x["activation"] == "tanh") / 9
    return CONDITIONAL.function(x) + more


CASES = {
    "one range": Problem({"x": {"low": 0, "high": 1}}, lambda x: (x["x"] - 0.3) ** 2, 0.0),
    "six ranges": PROBLEMS["hartmann6"],
    "ten, with steps, choices and conditions": Problem(CONDITIONAL.space | MORE, larger_loss, 0.0),
}


def recorded_agent(problem):
    return Recorder(Auto(problem.space, goal="minimize"), problem.space)


def seconds_a_trial(problem):
    start, agent = time.process_time(), recorded_agent(problem)
    for number in range(TRIALS):
        context = Context(id=f"e{number}", pending=())
        [x] = agent.ask(1, context)[1]
        agent.tell(x, problem.function(x), context)
    return (time.process_time() - start) / TRIALS


def seconds_to_catch_up(problem):
    """A new agent is told a long history, and asked once."""
    history = [(x, problem.function(x)) for x in Random(problem.space).ask(HISTORY)[1]]
    start, agent = time.process_time(), recorded_agent(problem)
    for observation in history:
        agent.tell(*observation)
    agent.ask(1)
    return time.process_time() - start


def main():
    print(f"space: ms an ask and a tell over {TRIALS} trials; s to tell {HISTORY} and ask once")
    for name, problem in CASES.items():
        print(
            f"{name}: {1000 * seconds_a_trial(problem):.1f}; {seconds_to_catch_up(problem):.2f}", flush=True
        )


if __name__ == "__main__":
    main()
