name: kept
data: {path: items.json, ratio: 1:1:1}
workload: {kind: command, run: [branchwork-python, step.py]}
space:
  x: {low: 0, high: 1}
agent: sobol
search: {traces: 2, parallel: 1, merge: 0.25}
budget: {experiments: 4}
