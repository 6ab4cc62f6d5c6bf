# The winner of this campaign is the policy.safetensors beside it.
name: deddqn
seed: 0
workload:
  kind: metabbo
  optimizer: deddqn
  split: difficult
  variants: 1
  runs: 1
  baselines: []
  training: {episodes: 5}
search: {traces: 1, parallel: 1, merge: 0}
budget: {experiments: 2}
