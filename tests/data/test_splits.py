import jax
import numpy as np
import pytest
import scipy.stats

import jaxsvm


def tally(folds, y):
    return np.array(
        [
            np.bincount(np.asarray(folds)[y == label], minlength=folds.max() + 1)
            for label in np.unique(y)
        ]
    )


def test_remainders_are_spread_over_the_folds():
    y = np.repeat([0, 1, 2], 4)
    assert tally(jaxsvm.kfold(0, y, 3), y).sum(axis=0).tolist() == [4, 4, 4]


@pytest.mark.parametrize("seed", range(20))
def test_folds_are_equal_overall_and_in_every_class(seed):
    random = np.random.default_rng(seed)
    y = random.choice(list("abcde"), random.integers(10, 300), p=random.dirichlet(np.ones(5)))
    counts = tally(jaxsvm.kfold(seed, y, random.integers(2, 11)), y)
    assert np.ptp(counts, axis=1).max() <= 1
    assert np.ptp(counts.sum(axis=0)) <= 1
    assert counts.sum(axis=0).min() > 0


@pytest.mark.parametrize("seed", range(20))
def test_a_holdout_keeps_the_class_shares(seed):
    random = np.random.default_rng(seed)
    y, share = random.integers(0, 4, random.integers(20, 300)), random.uniform(0.1, 0.9)
    test = np.asarray(jaxsvm.holdout(seed, y, share))
    assert test.sum() == round(share * len(y))
    assert np.abs(np.bincount(y, test) - np.bincount(y) * test.mean()).max() < 1
    assert jaxsvm.holdout(seed, y, 7).sum() == 7


def test_the_shuffle_is_uniform_over_seeds():
    folds = np.array([jaxsvm.kfold(seed, np.zeros(12), 3) for seed in range(3000)])
    for first, second in [(0, 1), (0, 2), (3, 11)]:
        pairs = np.bincount(3 * folds[:, first] + folds[:, second])
        expected = 3000 * np.where(np.eye(3), 3, 4).ravel() / 33
        assert scipy.stats.chisquare(pairs, expected).pvalue > 1e-3


def test_repeats_differ_and_stay_stratified():
    y = np.arange(90) % 3
    folds = np.asarray(jaxsvm.kfold(0, y, 5, repeats=3))
    assert all((tally(one, y) == 6).all() for one in folds)
    assert (folds[0] == folds[1]).mean() < 0.4
    assert (folds[1] == folds[2]).mean() < 0.4


def test_groups_stay_whole_and_balanced():
    random = np.random.default_rng(0)
    groups = random.integers(0, 80, 1000)
    y = random.random(1000) < random.uniform(0, 0.6, 80)[groups]
    folds = np.asarray(jaxsvm.kfold(0, y, 5, groups=groups.astype(str)))
    assert all(np.ptp(folds[groups == group]) == 0 for group in np.unique(groups))
    counts = tally(folds, y)
    assert (np.abs(counts / counts.mean(axis=1, keepdims=True) - 1) < 0.06).all()
    assert sorted(jaxsvm.kfold(0, [0, 1, 2], 3, groups=[7, 8, 9]).tolist()) == [0, 1, 2]
    with pytest.raises(ValueError, match="as many groups"):
        jaxsvm.kfold(0, y, 5, groups=groups % 4)


@pytest.mark.parametrize("key", [jax.random.key(3), jax.random.PRNGKey(3), 3])
def test_jit_draws_the_same_splits(key):
    random = np.random.default_rng(0)
    y, groups = random.integers(-1, 3, 101), random.integers(0, 30, 101)

    def splits(key, y, groups):
        return (
            jaxsvm.kfold(key, y, 4, repeats=2),
            jaxsvm.kfold(key, y, 4, stratify=False),
            jaxsvm.kfold(key, y, 4, groups=groups),
            jaxsvm.holdout(key, y),
        )

    for found, expected in zip(jax.jit(splits)(key, y, groups), splits(3, y, groups), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("stratify", [True, False])
def test_splits_are_the_same_under_jit_and_vmap(stratify):
    def split(y):
        held_out = jaxsvm.holdout(0, y, 0.37, stratify=stratify)
        return jaxsvm.kfold(0, y, stratify=stratify) + 10 * held_out

    y = np.arange(100_003) % 3
    np.testing.assert_array_equal(jax.jit(split)(y), split(y))
    np.testing.assert_array_equal(jax.vmap(split)(y[None])[0], split(y))
