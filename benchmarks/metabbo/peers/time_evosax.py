"""CPU seconds an evaluation of evosax's CMA-ES: 51 runs as one compiled batch, on a rotated Rastrigin.

It has no BIPOP. Compilation is not counted.
"""

import json
import time

import jax
import jax.numpy as jnp
from evosax.algorithms import CMA_ES

DIM, BUDGET, RUNS, POPULATION = 10, 20_000, 51, 10

jax.config.update("jax_enable_x64", True)
rotation = jax.random.orthogonal(jax.random.key(0), DIM)
strategy = CMA_ES(population_size=POPULATION, solution=jnp.zeros(DIM))
params = strategy.default_params


def generation(state, key):
    ask_key, tell_key = jax.random.split(key)
    points, state = strategy.ask(ask_key, state, params)
    z = points @ rotation
    values = (z**2 + 10 - 10 * jnp.cos(2 * jnp.pi * z)).sum(1)
    return strategy.tell(tell_key, points, values, state, params)[0], None


def run(key):
    state = strategy.init(key, jax.random.uniform(key, (DIM,), minval=-4, maxval=4), params)
    return jax.lax.scan(generation, state, jax.random.split(key, BUDGET // POPULATION))[0].best_fitness


if __name__ == "__main__":
    keys = jax.random.split(jax.random.key(1), RUNS)
    compiled = jax.jit(jax.vmap(run)).lower(keys).compile()
    began = time.process_time()
    compiled(keys).block_until_ready()
    print(json.dumps((time.process_time() - began) / (RUNS * BUDGET)))
