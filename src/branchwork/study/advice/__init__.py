"""Where the params of the next experiment come from.

`Advisor` chooses among the strategy's own values, the `start` points, the inbox and the agent.
`SupervisedAgent` limits an agent's time and names it in errors. `branchwork.agents.Recorder` checks the
agent's answers and keeps its documents.
"""
