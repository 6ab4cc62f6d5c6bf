# The winner of this campaign is the policy.safetensors beside it.
name: rldas
seed: 0
workload:
  kind: metabbo
  optimizer: rldas
  split: difficult
  variants: 1
  runs: 1
  baselines: []
  training: {episodes: 12}
search: {traces: 1, parallel: 1, merge: 0}
budget: {experiments: 1}
