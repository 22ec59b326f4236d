"""Online dictionary learning."""

from spdict._learning.online.learner import OnlineLearner, Options
from spdict._learning.online.train_dl import BATCH_SIZE, CONVERGING_RHO, trainDL

__all__ = ["BATCH_SIZE", "CONVERGING_RHO", "OnlineLearner", "Options", "trainDL"]
