"""The kernels of convolutional coding."""
