# The winner of this campaign is the policy.safetensors beside it.
name: glhf
seed: 0
workload:
  kind: metabbo
  optimizer: glhf
  split: difficult
  variants: 1
  evaluations: 6000
  runs: 1
  baselines: []
  training: {episodes: 16}
search: {traces: 1, parallel: 1, merge: 0}
budget: {experiments: 2}
