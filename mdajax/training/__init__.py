"""The train state, the compiled steps, checkpoints and the loop."""
