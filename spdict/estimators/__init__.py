"""The coders and learners as scikit-learn estimators.

Here samples and atoms are rows. A `spdict.Dictionary` always has its atoms as columns.
"""

from spdict._base.extras import needing

with needing("sklearn"):
    from spdict.estimators._supervised import TaskDrivenClassifier, TaskDrivenRegressor
    from spdict.estimators._unsupervised import KSVD, OnlineDictionaryLearning, SparseCoder

__all__ = [
    "KSVD",
    "OnlineDictionaryLearning",
    "SparseCoder",
    "TaskDrivenClassifier",
    "TaskDrivenRegressor",
]
