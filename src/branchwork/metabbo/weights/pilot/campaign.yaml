# The winner of this campaign is the policy.safetensors beside it.
name: pilot
seed: 0
workload:
  kind: pilot
  dims: [2, 3, 5, 5, 5, 5, 7, 10, 10, 10, 10, 10, 14, 20, 20, 30]
  evaluations: [14, 3500]
  problems: 10000
  held_out: 200
  training: {imitation: 18, rounds: 20, episodes: 180}
search: {traces: 1, parallel: 1, merge: 0}
budget: {experiments: 2}  # the first imitates, and the second improves on it by PPO
