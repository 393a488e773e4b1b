import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from mdajax.calibration import fit_temperature, reliability
from mdajax.data.dataset import Examples
from mdajax.data.splits import assign_folds, learnable
from mdajax.training.probe import Linear, Problem, fit, fit_probe


def clusters(count, classes=4, width=30, seed=0):
    labels = np.arange(count) % classes
    means = np.random.RandomState(0).normal(3, 0.4, (classes, width))
    features = np.float32(
        means[labels] + np.random.RandomState(seed + 1).normal(size=(count, width))
    )
    return Problem(features, labels, assign_folds(Examples(labels, labels), 5, 0), classes)


@pytest.mark.parametrize("count", [20, 200])
def test_the_fit_is_where_the_penalised_loss_is_flat(count):
    problem = clusters(count)
    (linear,) = fit(problem, (0.1,))
    centred = problem.features - problem.features.mean(0)
    errors = softmax(linear(problem.features), axis=1) - np.eye(4)[problem.labels]
    penalty = 0.1 * np.square(centred).sum(1).mean() * linear.kernel
    np.testing.assert_allclose(centred.T @ errors, -penalty, atol=0.03 * np.abs(penalty).max())


def test_held_out_logits_foretell_accuracy_and_confidence_on_new_data():
    problem, new = clusters(800), clusters(4000, seed=1)
    probe = fit_probe(problem)
    p = softmax(probe.linear(new.features), axis=1)
    is_right = p.argmax(1) == new.labels
    assert 0.6 < is_right.mean() < 0.95
    held_out = np.mean(probe.held_out_logits.argmax(1) == problem.labels)
    assert held_out == pytest.approx(is_right.mean(), abs=0.04)
    assert reliability(p.max(1), is_right).error < 0.03


def test_a_folds_own_labels_change_none_of_its_answers():
    problem = clusters(60)
    own = problem.folds == 0
    relabelled = dataclasses.replace(problem, labels=np.where(own, 0, problem.labels))
    first, second = (fit_probe(p).held_out_logits[own] for p in (problem, relabelled))
    np.testing.assert_allclose(
        first / np.abs(first).max(), second / np.abs(second).max(), atol=1e-5
    )


def test_a_strong_penalty_keeps_the_prior():
    prior = Linear(np.float32(np.random.RandomState(0).rand(30, 4)), np.ones(4, np.float32))
    (linear,) = fit(dataclasses.replace(clusters(20), prior=prior), (1e7,))
    np.testing.assert_allclose(linear.kernel, prior.kernel, atol=1e-4)


def test_the_temperature_undoes_overconfidence():
    random = np.random.RandomState(0)
    logits = random.normal(0, 2, (5000, 5))
    labels = (logits + random.gumbel(size=logits.shape)).argmax(1)
    assert fit_temperature(3 * logits, labels) == pytest.approx(3, rel=0.05)
    sure = np.eye(2)[[0, 1, 0]]
    assert softmax(sure / fit_temperature(sure, np.array([0, 1, 0])), axis=1).max() < 0.95


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=1, max_size=40))
def test_folds_keep_things_whole_and_know_which_rows_can_be_measured(rows):
    labels, things = np.array(rows).T
    folds = assign_folds(Examples(labels, labels, things), 5, seed=0)
    assert all(len(set(folds[things == thing])) == 1 for thing in things)
    expected = [label in labels[folds != fold] for label, fold in zip(labels, folds, strict=True)]
    assert learnable(labels, folds).tolist() == expected
