import numpy as np
import pytest
from sklearn.ensemble import ExtraTreesClassifier

from branchwork.agents.gp.forest import Forest


def test_the_vote_falls_evenly_from_the_last_success_to_the_first_failure():
    features, between = np.array([[0.0], [0.2], [0.6], [1]]), np.linspace(0.2, 0.6, 5)[:, None]
    votes = [Forest(features, features[:, 0] < 0.5, seed).predict(between) for seed in range(50)]
    assert np.mean(votes, axis=0) == pytest.approx([1, 0.75, 0.5, 0.25, 0], abs=0.04)


def test_equal_points_with_different_outcomes_get_their_share_of_successes():
    features, succeeded = np.array([[0.0, 1]] * 4 + [[1, 1]]), np.array([True, True, True, False, False])
    assert Forest(features, succeeded, 0).predict(features[3:]).tolist() == [0.75, 0]
    assert Forest(features[:4], succeeded[:4], 0).predict(features[3:]).tolist() == [0.75, 0.75]


def test_it_fits_its_data_and_elsewhere_votes_as_scikit_learns_trees_do():
    features, new = np.split(np.random.default_rng(0).random((160, 4)), [60])
    succeeded = (features[:, 0] < 0.7) & (features[:, 1] + features[:, 2] > 0.5)
    forests = [Forest(features, succeeded, seed) for seed in range(30)]
    theirs = ExtraTreesClassifier(1000, max_features=None, random_state=0).fit(features, succeeded)
    assert forests[0].predict(features).tolist() == succeeded.tolist()
    ours = np.mean([forest.predict(new) for forest in forests], axis=0)
    assert ours == pytest.approx(theirs.predict_proba(new)[:, 1], abs=0.07)
