"""The paper's optimiser."""

import optax


def nesterov_sgd(
    *, steps: int, learning_rate: float, momentum: float, weight_decay: float
) -> optax.GradientTransformation:
    """SGD with Nesterov momentum, coupled L2 decay, and a rate that falls to 0 on a cosine."""
    return optax.chain(
        optax.add_decayed_weights(weight_decay),
        optax.sgd(optax.cosine_decay_schedule(learning_rate, steps), momentum, nesterov=True),
    )
