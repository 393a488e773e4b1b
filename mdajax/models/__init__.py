"""Backbones as sequences of stages, and their split into a trunk and heads."""
