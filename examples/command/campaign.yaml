# Any script as a campaign: step.py trains a small network on handwritten digits.
name: command
data: {path: rows.json, ratio: 6:2:2}   # an item is a row number in digits.csv.gz
workload: {kind: command, run: [branchwork-python, step.py]}
goal: maximize                          # the score is accuracy
space:
  lr: {low: 0.02, high: 0.5, log: true}
  weight_decay: {low: 1e-6, high: 1e-2, log: true}
  batch_size: {choices: [16, 32, 64]}
agent: {kind: sobol}
search: {traces: 3, merge: 0.2}
budget: {experiments: 10}
resources: {train: {timeout: 5m}, evaluate: {timeout: 5m}}
