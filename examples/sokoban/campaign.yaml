# A language model of under a million parameters learns 6×6 Sokoban on a CPU. Each root imitates the solver
# first; then every experiment adds GRPO steps. The score is the share of puzzles that its final answer solves.
name: sokoban
seed: 0
workload:
  kind: grpo
  puzzle: sokoban
  model: tiny
  generate: {train: 8000, val: 300, test: 500, min_moves: 3, max_moves: 8}
  max_turns: 12
  max_turn_tokens: 16
  warm_steps: 1000
  warm_batch: 16
  steps: 12
  loss: dr_grpo
  groups: 32
  group_size: 6
  refills: 0
  micro_batch: 8
space:
  lr: {low: 5e-5, high: 3e-4, log: true}
  temperature: {low: 0.9, high: 1.3}
agent: {kind: sobol}
search: {traces: 2}
budget: {experiments: 5}
