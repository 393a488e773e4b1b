import jax
import numpy as np
import pytest

from mdajax.data.dataset import Examples
from mdajax.data.pictures import Framing
from mdajax.evaluation.accuracy import evaluator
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
    accuracies = evaluate(devices.replicate(variables), Examples(images, labels), Framing((8, 8)))
    assert accuracies == [96 / 103, (predictions[1] == labels).mean()]
