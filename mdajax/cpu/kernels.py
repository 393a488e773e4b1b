"""Swaps the CPU's convolution kernels into a traced network, so that no model knows of them."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.extend
import jax.numpy as jnp

from mdajax.cpu.convolution import Activation, Options, convolve, convolve_for_training
from mdajax.cpu.depthwise import depthwise
from mdajax.cpu.products import linear_in_bfloat16

Equation = Any

_NHWC_HWIO = (0, 3, 1, 2), (3, 2, 0, 1), (0, 3, 1, 2)
_MAX_GROUPS = 4  # Each is convolved apart.
_MIN_LINEAR_SIDE, _MIN_LINEAR_ROWS = 64, 256

_linear = jax.jit(linear_in_bfloat16)


def with_fast_convolutions[Result](
    function: Callable[[], Result], *, training: bool = False, bfloat16: bool = False
) -> Result:
    """`function()`. On a CPU its convolutions take our kernels, with any BatchNorm and ReLU before.

    With `training`, so do their gradients, which then cannot be differentiated again. With
    `bfloat16`, the factors of their products and of large linear layers are rounded to that.
    """
    if jax.default_backend() != "cpu":
        return function()
    traced, shapes = jax.make_jaxpr(function, return_shape=True)()
    equations, kernel = traced.jaxpr.eqns, convolve_for_training if training else convolve
    # The equation behind each value, unless something that we do not replace needs it kept.
    kept = {id(v) for e in equations if not _can_take_on(e) for v in e.invars}
    sources = {id(v): e for e in equations for v in e.outvars if id(v) not in kept}
    swapped = [_swapped(e, sources, kernel, bfloat16) if _is_covered(e) else e for e in equations]
    swapped = [
        _call(_linear, e.invars, e) if bfloat16 and _is_large_linear(e) else e for e in swapped
    ]
    outputs = jax.core.eval_jaxpr(traced.jaxpr.replace(eqns=swapped), traced.consts)
    return jax.tree.unflatten(jax.tree.structure(shapes), outputs)


def _can_take_on(equation: Equation) -> bool:
    """Whether it is part of the chain from a BatchNorm to a convolution."""
    name = equation.primitive.name
    return name in ("conv_general_dilated", "reshape") or _called(equation) == "relu"


def _is_covered(equation: Equation) -> bool:
    """A convolution by an odd, square kernel, padded by half of it all round."""
    if equation.primitive.name != "conv_general_dilated":
        return False
    options, (images, kernel) = equation.params, (value.aval for value in equation.invars)
    size = kernel.shape[0]
    return (
        tuple(options["dimension_numbers"]) == _NHWC_HWIO
        and (size % 2, kernel.shape[1]) == (1, size)
        and tuple(options["padding"]) == ((size // 2,) * 2,) * 2
        and len(set(options["window_strides"])) == 1
        and {*options["lhs_dilation"], *options["rhs_dilation"], options["batch_group_count"]}
        == {1}
        and (options["feature_group_count"] <= _MAX_GROUPS or _is_depthwise(equation))
        and isinstance(images.shape[0], int)
        and images.dtype == equation.outvars[0].aval.dtype
    )


def _is_large_linear(equation: Equation) -> bool:
    if equation.primitive.name != "dot_general":
        return False
    x, kernel = (value.aval for value in equation.invars)
    return (
        equation.params["dimension_numbers"] == (((x.ndim - 1,), (0,)), ((), ()))
        and (kernel.ndim, x.dtype, kernel.dtype) == (2, jnp.float32, jnp.float32)
        and min(kernel.shape) >= _MIN_LINEAR_SIDE
        and x.size >= _MIN_LINEAR_ROWS * x.shape[-1]
    )


def _is_depthwise(equation: Equation) -> bool:
    *_, inputs, outputs = equation.invars[1].aval.shape
    groups, strides = (equation.params[k] for k in ("feature_group_count", "window_strides"))
    return (inputs, outputs, strides[0]) == (1, groups, 1) and groups > _MAX_GROUPS


def _swapped(
    equation: Equation, sources: dict[int, Equation], kernel: Callable, bfloat16: bool
) -> Equation:
    images, weights = equation.invars
    stride, groups = equation.params["window_strides"][0], equation.params["feature_group_count"]
    options = Options(stride, jnp.dtype(jnp.bfloat16) if bfloat16 else images.aval.dtype)
    if _is_depthwise(equation):
        return _call(depthwise, [images, weights], equation)
    inputs = [weights, *(_before_activation(images, sources) or [images])]
    return _call(
        partial(_convolution, images.aval.shape, groups, kernel, options), inputs, equation
    )


# Layers of one shape share what is traced and differentiated for the first.
@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _convolution(
    shape: tuple[int, ...], groups: int, kernel: Callable, options: Options, *arrays: jax.Array
) -> jax.Array:
    weights, x, *norm = arrays
    inputs = x.reshape(shape), Activation(*norm) if norm else None, weights
    parts = [jax.tree.map(lambda a, i=i: _group(a, i, groups), inputs) for i in range(groups)]
    return jnp.concatenate([kernel(*part, options) for part in parts], -1)


def _call(function: Callable, inputs: list[Any], replaced: Equation) -> Equation:
    """The equation that calls a compiled function on `inputs`, for the outputs of another."""
    (call,) = jax.make_jaxpr(function)(*(value.aval for value in inputs)).eqns
    return call.replace(invars=inputs, outvars=replaced.outvars)


def _group(array: jax.Array, index: int, groups: int) -> jax.Array:
    return jnp.split(array, groups, -1)[index] if groups > 1 else array


def _before_activation(images: Any, sources: dict[int, Equation]) -> list[Any]:
    """`x, gain, offset`, if the images are `relu(scale_and_shift(x, gain, offset))`."""
    source = sources.get(id(images))
    if source and source.primitive.name == "reshape" and not source.params["dimensions"]:
        source = sources.get(id(source.invars[0]))  # `vmap` folds its axis into the batch.
    norm = sources.get(id(source.invars[0])) if _called(source) == "relu" else None  # type: ignore[union-attr]
    if norm and _called(norm) == "scale_and_shift":
        channels = images.aval.shape[-1:]
        if norm.invars[1].aval.shape == norm.invars[2].aval.shape == channels:
            return norm.invars
    return []


def _called(equation: Equation | None) -> str:
    """The name of the compiled function that an equation calls."""
    if equation and "call_jaxpr" in equation.params:  # One with a derivative of its own.
        (inner,) = jax.extend.core.jaxprs_in_params(equation.params)
        equation = inner.eqns[0] if len(inner.eqns) == 1 else None
    return equation.params.get("name", "") if equation else ""
