"""A JAX profiler trace of a few training steps."""

from pathlib import Path

import jax

_WARM_UP_STEPS, _TRACED_STEPS = 2, 5


class Profile:
    """Traces five steps after the first two, or what a shorter run has."""

    def __init__(self, directory: Path, steps: range) -> None:
        self._directory, self._is_tracing = directory, False
        # A step is reported while the next one runs, so that one cannot be caught from its start.
        self._first = steps.start + min(_WARM_UP_STEPS, max(0, len(steps) - _TRACED_STEPS - 1))
        self.on_step(steps.start)

    def on_step(self, done: int) -> None:
        if done == self._first:
            options = jax.profiler.ProfileOptions()
            options.python_tracer_level = 0  # Python's calls would crowd the operations out.
            jax.profiler.start_trace(self._directory, profiler_options=options)
            self._is_tracing = True
        elif done > self._first + _TRACED_STEPS:
            self.close()

    def close(self) -> None:
        if self._is_tracing:
            self._is_tracing = False
            jax.profiler.stop_trace()
