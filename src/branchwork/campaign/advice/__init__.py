"""Where the params of a campaign's next experiment come from.

`Advisor` chooses among the file's `start` points, the inbox and the agent. `SupervisedAgent` limits an
agent's time and names it in errors. `branchwork.agents.Recorder` checks the agent's answers and keeps its
documents.
"""
