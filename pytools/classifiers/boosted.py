"""Gradient-boosted trees. XGBoost trains them and defines the file.

Scoring walks the trees here: importing XGBoost takes longer than scoring a million flows.
"""

from pathlib import Path

import msgspec
import numpy as np

from pytools.classifiers.kinds import Examples, Kind
from pytools.features.bursts import BURSTS
from pytools.features.connections import CONNECTIONS
from pytools.features.datagrams import DATAGRAMS
from pytools.features.sets import FeatureSet
from pytools.flows.kernels import kernel

_FILE = "xgboost.json"
_TREES, _DEPTH = 80, 4
_PARAMETERS = {
    "objective": "binary:logistic",
    "base_score": 0.5,
    "max_depth": _DEPTH,
    "eta": 0.25,
    "min_child_weight": 0.5,
    "colsample_bynode": 0.5,
    "nthread": 1,
}
_SPLITS = (1 << _DEPTH) - 1
_BLOCK = 256


class Boosted:
    """Each tree is held complete, as a heap, with a leaf above the last level repeated below it."""

    def __init__(self, saved: bytes, width: int) -> None:
        self.saved = saved
        trees = msgspec.json.decode(saved)["learner"]["gradient_booster"]["model"]["trees"]
        self.columns = np.zeros((len(trees), _SPLITS), np.int64)
        self.limits = np.zeros((len(trees), _SPLITS), np.float32)
        self.leaves = np.zeros((len(trees), _SPLITS + 1), np.float32)
        for number, tree in enumerate(trees):
            nodes = [0]
            for place in range(_SPLITS):
                node = nodes[place]
                children = [tree["left_children"][node], tree["right_children"][node]]
                nodes += [node, node] if children[0] < 0 else children
                self.columns[number, place] = 2 * tree["split_indices"][node] + bool(
                    tree["default_left"][node]
                )
                self.limits[number, place] = tree["split_conditions"][node]
            if any(tree["left_children"][node] >= 0 for node in nodes[_SPLITS:]):
                raise ValueError(f"a tree is deeper than {_DEPTH}")
            self.leaves[number] = [tree["split_conditions"][node] for node in nodes[_SPLITS:]]
        if not 0 <= self.columns.min() <= self.columns.max() < 2 * width:
            raise ValueError("a tree splits on a feature that does not exist")

    def predict(self, matrix: np.ndarray) -> np.ndarray:
        margins = _margins(np.require(matrix, np.float32, "CW"), self.columns, self.limits, self.leaves)
        return 0.5 + 0.5 * np.tanh(margins / 2)

    def save(self, folder: Path) -> None:
        (folder / _FILE).write_bytes(self.saved)


@kernel
def _margins(matrix: np.ndarray, columns: np.ndarray, limits: np.ndarray, leaves: np.ndarray) -> np.ndarray:
    """Every split is tested for a block of rows at once, which needs no branch and fills the vector units."""
    margins = np.zeros(len(matrix) + _BLOCK, np.float32)
    block = np.zeros((2 * matrix.shape[1], _BLOCK), np.float32)  # missing values going right, and going left
    values = np.empty((_SPLITS, _BLOCK), np.float32)
    for start in range(0, len(matrix), _BLOCK):
        for row in range(min(_BLOCK, len(matrix) - start)):
            for column in range(matrix.shape[1]):
                value = matrix[start + row, column]
                block[2 * column, row], block[2 * column + 1, row] = (
                    value,
                    -np.inf if value != value else value,
                )
        sums = margins[start : start + _BLOCK]
        for tree in range(len(columns)):
            for node in range(_SPLITS - 1, -1, -1):
                tested, limit, out = block[columns[tree, node]], limits[tree, node], values[node]
                if 2 * node + 1 >= _SPLITS:
                    left, right = leaves[tree, 2 * node + 1 - _SPLITS], leaves[tree, 2 * node + 2 - _SPLITS]
                    for row in range(_BLOCK):
                        out[row] = left if tested[row] < limit else right
                else:
                    lefts, rights = values[2 * node + 1], values[2 * node + 2]
                    for row in range(_BLOCK):
                        left, right = lefts[row], rights[row]
                        out[row] = left if tested[row] < limit else right
            for row in range(_BLOCK):
                sums[row] += values[0, row]
    return margins[: len(matrix)]


def _fit(examples: Examples) -> Boosted:
    import xgboost

    data = xgboost.DMatrix(examples.matrix, examples.positive, weight=examples.weights, nthread=1)
    booster = xgboost.train(_PARAMETERS | {"seed": examples.seed}, data, _TREES)
    return Boosted(bytes(booster.save_raw("json")), examples.matrix.shape[1])


def _load(folder: Path, features: FeatureSet) -> Boosted:
    try:
        return Boosted((folder / _FILE).read_bytes(), len(features.meanings))
    except (LookupError, TypeError, OverflowError) as error:
        raise ValueError(f"{_FILE} is not an XGBoost model") from error


KINDS = {
    "xgboost": Kind(lambda proto, _: BURSTS if proto == "tcp" else DATAGRAMS, _fit, _load),
    "xgboost-conn": Kind(lambda *_: CONNECTIONS, _fit, _load),
}
