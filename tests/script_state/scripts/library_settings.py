import decimal
import sys
import warnings

import numpy as np
import sklearn

warnings.filterwarnings("error", message="diverged")
np.seterr(divide="raise")
np.set_printoptions(precision=2)
sklearn.set_config(assume_finite=True)
decimal.getcontext().prec = 4
sys.setrecursionlimit(4321)


def train(config):
    try:
        warnings.warn("diverged", stacklevel=1)
    except UserWarning:
        seen = ["raised", np.geterr(), str(np.ones(1) / 3), decimal.Decimal(1) / 3]
    np.seterr(divide="ignore")
    return seen, sklearn.get_config()["assume_finite"], sys.getrecursionlimit()
