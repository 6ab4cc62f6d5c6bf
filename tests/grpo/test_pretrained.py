"""Real models, by name. They are too small to keep the protocol unaided, so some turns are scripted."""

import pytest
from huggingface_hub import snapshot_download

from branchwork.grpo.models import new_policy
from branchwork.grpo.rollouts import roll_out
from branchwork.grpo.trainer import Trainer
from support.puzzle_models import RECIPE, assert_scored_alike, lake, scripted

pytestmark = pytest.mark.slow

LAKE = lake("SG")
CALL = '<tool_call>{"name":"move","arguments":{"direction":"Right"}}</tool_call>'


@pytest.fixture(params=["HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolVLM-256M-Instruct"])
def recipe(request):
    try:
        snapshot_download(request.param, allow_patterns=["*.json", "*.safetensors", "*.txt"])
    except OSError as error:
        pytest.skip(f"{request.param} cannot be downloaded: {error}")
    return RECIPE.replace(model=request.param, lora_rank=4, groups=1, group_size=2, max_turns=2)


def test_multi_turn_rollouts_and_a_lora_update(recipe):
    policy = new_policy(recipe, (), seed=0)
    (free,) = roll_out(policy, [LAKE._replace(seed=0)], recipe.replace(max_turn_tokens=3))
    with scripted(policy.chat.turn(text).tokens for text in (CALL, "<answer>Right</answer>")):
        (solved,) = roll_out(policy, [LAKE], recipe.replace(max_turn_tokens=64))
    assert [len(rollout.episode.turns) for rollout in (free, solved)] == [2, 2]
    assert sum(span.picture is not None for span in solved.spans) == 2 * ("VLM" in recipe.model)
    assert_scored_alike(policy, [solved], tolerance=1e-3)

    conversation = [
        solved.episode.prompt,
        *(part for t in solved.episode.turns for part in (t.text, *t.replies)),
    ]
    if not policy.chat.pictures:
        messages = [
            {"role": "assistant", "content": part}
            if isinstance(part, str)
            else {"role": "user", "content": f"{part.text}{part.picture.text()}\n"}
            for part in conversation
        ]
        written = policy.chat.tokenizer.decode([token for span in solved.spans for token in span.tokens])
        assert written == policy.chat.tokenizer.apply_chat_template(messages, tokenize=False).rstrip()

    metrics, _ = Trainer(policy, recipe, [LAKE.task], seed=0).reinforce(1e-4, lambda *_: [free, solved])
    assert metrics["clipped"] == 0
    assert all(weight.any() for name, weight in policy.weights().items() if "lora_B" in name)
