# The winner of this campaign is the policy.safetensors beside it.
name: les
seed: 0
workload:
  kind: metabbo
  optimizer: les
  split: difficult
  variants: 1
  evaluations: 1600
  runs: 1
  baselines: []
  training: {episodes: 30}
search: {traces: 1, parallel: 1, merge: 0}
budget: {experiments: 2}
