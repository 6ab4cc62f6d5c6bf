"""How a training item is shown to the model."""

import json

from branchwork.workloads.research.prompting.briefing import item_text


def test_every_column_of_a_wide_row_is_shown_and_only_long_values_are_shortened():
    row = {f"größe_{number}": number / 7 for number in range(500)}
    assert json.loads(item_text(row)) == row
    shown = item_text({"first": 1, "text": "a" * 50_000 + "z", "label": "yes"})
    assert len(shown) < 2100
    assert shown.startswith('{"first": 1, "text": "aaa')
    assert shown.endswith('az", "label": "yes"}')
