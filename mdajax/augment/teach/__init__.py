"""TeachAugment (Suzuki 2022, arXiv:2202.12513).

The losses need only JAX. The network and the augmenter, which need Flax, are in their own modules.
"""

from mdajax.augment.teach.losses import adversarial_loss, sliced_wasserstein

__all__ = ["adversarial_loss", "sliced_wasserstein"]
