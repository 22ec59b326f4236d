"""Convolutional sparse coding and dictionary learning, for 1-D signals and images."""
