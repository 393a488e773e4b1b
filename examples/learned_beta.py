"""A beta that is learned by gradient, to compare with the paper's moving average of the fit."""

from collections import namedtuple

import jax
import jax.numpy as jnp
import optax

import mdajax

State = namedtuple("State", "beta logits adam")


def learned_beta(*, rate=0.01, pull=1.0):
    adam = optax.adam(rate)

    def init(num_views):
        logits = jnp.full(num_views, -3.0)
        return State(jax.nn.sigmoid(logits), logits, adam.init(logits))

    def update(fit, state, gradient):
        # The loss alone would drive beta to 0 or 1, so it is also pulled toward the fit.
        slope = (gradient + pull * (state.beta - fit)) * state.beta * (1 - state.beta)
        change, moments = adam.update(slope, state.adam)
        logits = state.logits + change
        return State(jax.nn.sigmoid(logits), logits, moments), {"beta_gradient": gradient}

    return mdajax.BetaSchedule(init, update)


def get_config():
    mdajax.register_beta("learned", learned_beta)
    config = mdajax.load_config("quickstart")
    config.beta.schedule = "learned"
    return config
