"""Learning a separable dictionary."""

from spdict._learning.separable.train import train_separable

__all__ = ["train_separable"]
