# The winner of this campaign is the policy.safetensors beside it.
name: lde
seed: 0
workload:
  kind: metabbo
  optimizer: lde
  split: difficult
  variants: 3
  runs: 2
  baselines: [untrained, de]
  training: {episodes: 25}
space:
  lr: {low: 3e-3, high: 8e-3, log: true}
search: {traces: 1, parallel: 1, merge: 0}
budget: {experiments: 3}
