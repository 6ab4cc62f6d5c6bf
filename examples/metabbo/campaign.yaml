# Teach an LSTM to steer differential evolution on all 24 BBOB functions, then test it on other instances.
# The score is the share of COCO's 51 targets that a run reaches.
name: metabbo
seed: 0
workload:
  kind: metabbo
  optimizer: lde
  split: instances
  dim: 10
  evaluations: 10000
  runs: 2
  baselines: [untrained, de]
  training: {episodes: 12}
space:
  lr: {low: 2e-3, high: 2e-2, log: true}
  gae_lambda: {low: 0.8, high: 1.0}
agent: {kind: sobol}
search: {traces: 2}
budget: {experiments: 6}
