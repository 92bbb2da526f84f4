"""A plain logistic regression on the public sets for labelling nodes."""

import numpy as np
from sklearn.linear_model import LogisticRegression


def accuracy(model, folder):
    train, test = (np.loadtxt(folder / f"{name}.tsv.gz", str, skiprows=1).T.tolist() for name in ("train", "test"))
    return LogisticRegression().fit(model[train[0]], train[1]).score(model[test[0]], test[1])
