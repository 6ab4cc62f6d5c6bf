from branchwork import api


def test_a_damaged_split_is_replaced_before_a_stage_reads_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "items.jsonl").write_text("".join(f'{{"n": {n}}}\n' for n in range(40)))

    def total(params, trial):
        return sum(item["n"] for item in trial.read_items())

    def score():
        return api.optimize(total, {}, experiments=1, data={"path": "items.jsonl"}).best_score

    first = score()
    next(tmp_path.glob(".branchwork/splits/*/train.jsonl")).write_text('{"n": -1}\n')
    assert score() == first
