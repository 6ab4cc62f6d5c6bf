# A language model of a quarter of a million parameters learns 6×6 Sokoban on a CPU. It imitates the solver
# briefly, and learns the rest with GRPO. The score is the share of puzzles that its final answer solves.
name: sokoban
seed: 0
workload:
  kind: grpo
  puzzle: sokoban
  model: micro
  generate: {train: 8000, val: 300, test: 500, min_moves: 3, max_moves: 8}
  reward: outcome
  max_turns: 10
  max_turn_tokens: 12
  optimizer: muon
  warm_steps: 200
  warm_batch: 16
  warm_lr: 4e-3
  steps: 500
  lr: 1.5e-3
  credit: turn
  groups: 48
  group_size: 8
  refills: 0
  revisit: 0.25
  updates: 2
  clip_low: 0.4
  clip_high: 1
  micro_batch: 64
  rollout_batch: 384
space:
  lr: {low: 1e-3, high: 2e-3, log: true}
agent: {kind: sobol}
search: {traces: 2}
budget: {experiments: 2}
