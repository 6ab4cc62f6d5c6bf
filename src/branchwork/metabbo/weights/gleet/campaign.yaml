# The winner of this campaign is the policy.safetensors beside it.
name: gleet
seed: 0
workload:
  kind: metabbo
  optimizer: gleet
  split: difficult
  variants: 3
  runs: 2
  baselines: [untrained]
  training: {episodes: 7, problems: 8, repeats: 2, reward: population, steps: 20, epochs: 1, max_grad_norm: 1}
space:
  lr: {low: 1.5e-3, high: 4e-3, log: true}
  gae_lambda: {low: 0.2, high: 0.5}
search: {traces: 1, parallel: 1, merge: 0}
budget: {experiments: 2}
