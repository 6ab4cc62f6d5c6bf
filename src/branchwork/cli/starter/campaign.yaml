# yaml-language-server: $schema=campaign.schema.json
name: NAME
seed: 0

# Split into train, val and test. The test items are used once, on the winner.
data: {path: items.csv, ratio: 6:2:2}

# Run as `... train REQUEST.json`, then `... evaluate REQUEST.json`, in this folder and never through a shell.
# `python` is the one on your PATH; `branchwork-python` is the one that Branchwork runs on.
workload: {kind: command, run: [python, step.py]}
goal: minimize

space:
  lr: {low: 1e-3, high: 0.3, log: true}
  epochs: {low: 1, high: 5, type: int}
  loss: {choices: [squared, absolute], per: trace}  # drawn at a trace's root, then fixed along it

# With no `agent` or `search` key, many settings are tried briefly, and the best are trained on.
# agent: gp  # auto, random, sobol, sequential, gp, tpe or module:Class
# search: {parallel: 2, inherit: false}  # keep two slots busy; train every experiment from scratch

budget: {experiments: 10}  # or time: 1h30m, or both

resources:
  train: {cpus: 1, timeout: 20m}
