# The winner of this campaign is the policy.safetensors beside it.
name: pilot
seed: 0
workload:
  kind: metabbo
  optimizer: pilot
  split: difficult
  variants: 7
  skip: [1, 5]  # any choice solves the sphere and the slope, so they teach nothing
  runs: 2
  baselines: [untrained, bipop]
  training: {episodes: 26, clip: 0.3, entropy: 0.005}
space:
  lr: {low: 1.5e-3, high: 3e-3, log: true}
search: {traces: 1, parallel: 1, merge: 0}
budget: {experiments: 2}
