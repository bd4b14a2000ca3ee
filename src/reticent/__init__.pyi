from reticent import cotrain, dp, secure
from reticent.nets.predictors import load

__all__ = ["cotrain", "dp", "load", "secure"]
