# The winner of this campaign is the policy.safetensors beside it.
name: rlemmo
seed: 0
workload:
  kind: metabbo
  optimizer: rlemmo
  split: difficult
  suite: niching
  runs: 20
  baselines: []
  training: {episodes: 40}
search: {traces: 1, parallel: 1, merge: 0}
budget: {experiments: 3}
