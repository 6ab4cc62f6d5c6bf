# The winner of this campaign is the policy.safetensors beside it.
name: madac
seed: 0
workload:
  kind: metabbo
  optimizer: madac
  split: difficult
  suite: wfg
  evaluations: 10000
  runs: 1
  baselines: []
  training: {episodes: 14, lr: 0.01}
search: {traces: 1, parallel: 1, merge: 0}
budget: {experiments: 1}
