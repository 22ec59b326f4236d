"""Task-driven learning of convolutional dictionaries, on the learner of `_learning.task`."""
