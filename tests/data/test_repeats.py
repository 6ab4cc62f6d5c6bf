import pytest

from branchwork.data import read_split_dir, split_dataset
from branchwork.errors import UserError


def questions(count, copies, name="id"):
    return [{name: n, "question": f"What is {n % count} squared?"} for n in range(count * copies)]


def homes(splits, field):
    """The splits in which each value of the field lies."""
    found = {}
    for name in ("train", "val", "test"):
        for item in splits[name]:
            found.setdefault(item[field], set()).add(name)
    return found


@pytest.mark.parametrize("by", ["shuffle", "hash"])
@pytest.mark.parametrize("name", ["id", "ID", "idx", "task_id", "questionId"])
def test_a_question_that_repeats_under_other_ids_lands_in_one_split(save, name, by):
    splits = split_dataset(save("all.jsonl", questions(40, 3, name)), by=by)
    assert {len(each) for each in homes(splits, "question").values()} == {1}
    assert sum(splits.manifest.counts.values()) == 120


def test_a_few_repeated_rows_of_numbers_stay_together_too(save):
    table = "id,x\n" + "".join(f"{n},{n % 60}.25\n" for n in range(100))
    assert {len(each) for each in homes(split_dataset(save("all.csv", table)), "x").values()} == {1}


@pytest.mark.parametrize("label", ["{}", "a car of model {}"])
def test_equal_labels_are_no_repeats(save, label):
    rows = [{"id": n, "label": label.format(n % 4)} for n in range(200)]
    assert {len(each) for each in homes(split_dataset(save("all.jsonl", rows)), "label").values()} == {3}


def test_a_field_whose_values_repeat_is_no_id(save):
    rows = [{"user_id": n % 50, "film": n // 2} for n in range(100)]
    assert max(map(len, homes(split_dataset(save("all.jsonl", rows)), "film").values())) == 2


def test_a_group_replaces_the_rule(save):
    splits = split_dataset(save("all.jsonl", questions(40, 3)), group="id")
    assert max(map(len, homes(splits, "question").values())) > 1


def test_an_appended_repeat_moves_no_row_of_a_split_by_hash(save):
    before, after = (split_dataset(save(f"{n}.jsonl", questions(40, n)), by="hash") for n in (1, 2))
    assert homes(before, "question") == homes(after, "question")


def test_a_test_question_that_is_in_train_under_another_id_is_an_overlap(save, tmp_path):
    rows = questions(20, 1)
    save("data/train.jsonl", rows[:10]), save("data/val.jsonl", rows[10:15])
    save("data/test.jsonl", [*rows[15:], rows[0] | {"id": 99}])
    with pytest.raises(UserError, match="1 item is in both train and test"):
        read_split_dir(tmp_path / "data")
    assert read_split_dir(tmp_path / "data", overlap="drop").train == rows[1:10]
