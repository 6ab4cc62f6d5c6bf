# SmolLM2-135M learns to answer word problems with a calculator, through LoRA on a CPU. A few supervised steps
# show it how to call the tool; GRPO then rewards the right call and the right answer.
name: calculator
seed: 0
data: {path: problems.jsonl, ratio: "8:1:2"}
workload:
  kind: grpo
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  lora_rank: 8
  prompt: "{question}"
  tools: [arithmetic:calculate]
  reward: {arithmetic:correct: 1, arithmetic:called: 0.5}
  max_turns: 2
  max_turn_tokens: 56
  warm_steps: 12
  warm_batch: 3
  warm_lr: 2e-3
  steps: 6
  groups: 3
  group_size: 4
  refills: 0
  kl: 0.01
space:
  lr: {low: 3e-4, high: 1e-3, log: true}
agent: {kind: sobol}
search: {traces: 1}
budget: {experiments: 2}
