# A language model improves a regression on a public table, as in a Kaggle task. Its code never sees the labels
# on which it is scored. Set OPENAI_BASE_URL and OPENAI_API_KEY, and OPENAI_MODEL if the server has several.
# The code needs scikit-learn: pip install scikit-learn
# The table is the diabetes study of Efron, Hastie, Johnstone and Tibshirani, "Least Angle Regression", Annals of
# Statistics (2004), as scikit-learn distributes it.
name: diabetes
data: {path: patients.csv, ratio: 2:1:1}
workload:
  kind: research
  task: task.md
  edit: [model.py]
  run: [branchwork-python, solve.py]
  judge: [branchwork-python, judge.py]
  hidden: [progression]
  timeout: 3m
  llm: {temperature: 0.8}
goal: minimize                           # the score is the squared error
search: {traces: 3, confidence: 0.8}     # with 110 patients to validate on, a small gain is often noise
budget: {experiments: 15, tokens: 400000}
