"""The constants of the non-local stage of denoising."""

# The kernels read and write whole vectors, so each image is followed by this many spare values.
VECTOR_PADDING = 16
# The search for the k-th distance ends here, and what it has not separated counts as a tie.
MOST_BISECTIONS = 48
# Until it has a lower bound, that search divides its upper bound by this. Few patches are near.
BISECTION_DESCENT = 8.0
# The noise in a group is taken to exceed the target of the pass by at least this many sigma.
LEAST_NOISE_STEP = 0.05
# A ridge under this many rounding errors of the trace leaves no correct digit in the inverse.
LEAST_RIDGE_ROUNDINGS = 8.0
