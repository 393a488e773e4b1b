import jax
import numpy as np
import pytest
from scipy.stats import binomtest

from mdajax.data.dataset import Examples
from mdajax.data.pictures import Framing
from mdajax.evaluation.accuracy import Answers, accuracy_interval, evaluator
from mdajax.training import devices
from tests.support import coloured_images, tiny_model


@pytest.mark.parametrize("batch_size", [4, 32, 128])
def test_every_example_counts_once_for_every_head(batch_size):
    model, (images, _) = tiny_model(2), coloured_images(103, 50, seed=0, size=(8, 8))
    variables = model.lazy_init(jax.random.key(1), images / 255)
    predictions = np.array(model.apply(variables, images / 255).argmax(-1))
    assert len(set(predictions[0])) > 1
    labels = predictions[0].copy()
    labels[-7:] = (labels[-7:] + 1) % 4
    evaluate = evaluator(model, batch_size)
    answers = evaluate(devices.replicate(variables), Examples(images, labels), Framing((8, 8)))
    assert answers.head_accuracies == [96 / 103, (predictions[1] == labels).mean()]
    ensemble = jax.nn.softmax(model.apply(variables, images / 255)).mean(0)
    assert answers.ensemble_accuracy == np.mean(np.argmax(np.array(ensemble), -1) == labels)
    np.testing.assert_allclose(answers.confidences[:, -1], ensemble.max(-1), atol=1e-6)


def test_balanced_accuracy_weighs_the_classes_that_are_present_alike():
    answers = Answers(np.array([0, 0, 0, 2]), np.zeros((4, 2), int), np.ones((4, 2)))
    assert (answers.head_accuracies, answers.balanced_accuracy(0)) == ([0.75], 0.5)


@pytest.mark.parametrize(("right", "count"), [(0, 5), (63, 70), (70, 70), (8123, 10000)])
def test_the_interval_is_wilsons(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    np.testing.assert_allclose(accuracy_interval(right / count, count), expected, atol=1e-6)
