# One language model edits SKILL.md until another, frozen one routes help desk tickets as the data does.
# Set OPENAI_BASE_URL and OPENAI_API_KEY, and OPENAI_MODEL if the server has several models.
name: helpdesk
data: {path: tickets.jsonl, ratio: 1:1:1}   # 60 invented tickets, model-written and model-labelled
workload:
  kind: skill
  skill: SKILL.md              # where training starts; the target's system prompt
  prompt: "Ticket: {ticket}"   # filled from each item
  answer: queue                # the field that holds the right answer
  score: exact                 # or contains, number, module:function
  target: {temperature: 0}     # uses the skill; also model, base_url, max_tokens, concurrency, price
  llm: {temperature: 0.7}      # edits it
  batch: 10
search: {traces: 1, parallel: 1}
budget: {experiments: 8, tokens: 200000}
