import jax
import numpy as np
import pytest
from scipy.stats import binomtest

from mdajax.data.crops import CropSpec
from mdajax.data.dataset import Examples
from mdajax.evaluation.accuracy import evaluator
from mdajax.evaluation.scores import Answers, accuracy_interval, headline, scores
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
    answers = evaluate(variables, Examples(images, labels), CropSpec((8, 8)))
    assert answers.head_accuracies == [96 / 103, (predictions[1] == labels).mean()]
    ensemble = jax.nn.softmax(model.apply(variables, images / 255)).mean(0)
    assert answers.ensemble_accuracy == np.mean(np.argmax(np.array(ensemble), -1) == labels)
    np.testing.assert_allclose(answers.confidences[:, -1], ensemble.max(-1), atol=1e-6)


def scored(labels, answers, groups=None):
    examples = Examples(np.array(labels), np.array(labels), groups)
    return scores(Answers(examples, np.array(answers), np.full(len(labels), 0.75)), "abc")


def test_precision_recall_and_calibration_by_hand():
    result = scored([0, 0, 0, 1], [0, 1, 1, 1])
    assert [(c["precision"], c["recall"]) for c in result["by_class"]] == [
        (1, 1 / 3),
        (1 / 3, 1),
        (None, None),
    ]
    assert result["by_class"][0]["confusion"] == {"b": 2, "a": 1}
    assert result["calibration_error"] == 0.25


def test_a_constant_answer_gets_chance_and_absent_classes_are_named():
    result = scored([0] * 9 + [2], [0] * 10)
    assert (result["accuracy"], result["classes_unmeasured"]) == (0.9, ["b"])
    figure, plain, absent = headline(result, "images")
    assert figure.startswith("Accuracy 50.00%")
    assert "90.00%" in plain
    assert absent.endswith(": b.")
    assert result["balanced_interval"][0] < 0.15  # One image decides half of it.


def test_one_class_alone_gives_no_accuracy():
    assert headline(scored([0, 0], [0, 0]), "images")[0].startswith("No accuracy")


def test_the_interval_counts_things_and_not_their_pictures():
    labels, answers = [0, 0, 1, 1], [0, 1, 1, 1]
    once, often = scored(labels, answers), scored(labels * 9, answers * 9, np.arange(36) % 4)
    assert often["things_evaluated"] == 4
    for name in "accuracy_interval", "balanced_interval":
        assert often[name] == pytest.approx(once[name]) == accuracy_interval(0.75, 4)


@pytest.mark.parametrize(("right", "count"), [(0, 5), (63, 70), (70, 70), (8123, 10000)])
def test_the_interval_is_wilsons(right, count):
    expected = binomtest(right, count).proportion_ci(method="wilson")
    np.testing.assert_allclose(accuracy_interval(right / count, count), expected, atol=1e-6)
