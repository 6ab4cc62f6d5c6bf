# A language model improves the rule that picks the next item for a bin, and a judge checks every packing.
# Set OPENAI_BASE_URL and OPENAI_API_KEY, and OPENAI_MODEL if the server has several models.
name: binpacking
data: {path: instances.jsonl, ratio: 1:2:2}   # 60 sizes from 20 to 100 and bins of 150, after Falkenauer (1996)
workload:
  kind: research
  task: task.md                          # the aim, in words
  edit: [solution.py]                    # all that the model may change
  run: [branchwork-python, solve.py]     # runs in the sandbox, and writes the packings
  judge: [branchwork-python, judge.py]   # runs outside it, and scores them
  show: []                               # task.md says all that the model needs to know of solve.py
  show_items: 0
  timeout: 30s
  memory: 1GB
  llm: {temperature: 0.4}                # also model, base_url, context, max_tokens, price
goal: maximize
search: {traces: 2}
budget: {experiments: 12, tokens: 200000}
