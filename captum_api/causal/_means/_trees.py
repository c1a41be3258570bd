"""A few of scikit-learn's trees, for steps and rules. They are kept as plain arrays.

They split on the cells of a grid, so no threshold is a value of the table.
"""

import numpy as np

from ._inputs import MIN_SHARED, Inputs, Sample, Weights

N_TREES, MAX_LEAVES = 6, 128
SPLIT_HURDLE = 16  # what a split must take off the sum of squares, in units of the noise


def fit_trees(
    sample: Sample, row_weights: np.ndarray, generator: np.random.Generator, refit: bool = False
) -> list[Weights]:
    from sklearn.tree import DecisionTreeRegressor

    cells, y, forests = _cells(sample.inputs).T.astype(np.float32), sample.targets, []
    for weights in row_weights:
        rows, trees = np.flatnonzero(weights), []
        for _ in range(N_TREES):
            tree = DecisionTreeRegressor(
                min_samples_leaf=MIN_SHARED,
                max_leaf_nodes=MAX_LEAVES,
                min_impurity_decrease=(1 + refit) * SPLIT_HURDLE * sample.noise / len(rows),
                random_state=generator.integers(2**31),
            )
            shaken = weights[rows] * generator.gamma(3, 1 / 3, len(rows))
            trees.append(tree.fit(cells[rows], y[rows], shaken).tree_)
        forests.append(_joined(trees, sample.is_categorical))
    return forests


def _joined(trees: list, is_categorical: bool) -> Weights:
    """All nodes in one list. A leaf is its own child."""
    roots = np.cumsum([0, *(tree.node_count for tree in trees[:-1])])
    is_leaf = np.concatenate([tree.children_left < 0 for tree in trees])
    children = np.vstack(
        [np.c_[t.children_left, t.children_right] + r for t, r in zip(trees, roots, strict=True)]
    )
    values = np.vstack([tree.value[..., 0] for tree in trees])
    if is_categorical:  # A leaf that lacks a category does not rule it out.
        sizes = np.concatenate([tree.n_node_samples for tree in trees])[:, None]
        values = (values * sizes + values[0]) / (sizes + 1)
    return {
        "roots": roots,
        "depths": np.array([tree.max_depth for tree in trees]),
        "children": np.where(is_leaf[:, None], np.arange(len(is_leaf))[:, None], children),
        "parents": np.concatenate([tree.feature for tree in trees]).clip(min=0),
        "thresholds": np.concatenate([tree.threshold for tree in trees]).astype(np.int64),
        "values": values,
    }


def predict_trees(weights: Weights, inputs: Inputs) -> np.ndarray:
    cells, rows = _cells(inputs), np.arange(inputs.n_rows)
    starts, values = weights["parents"] * len(rows), weights["values"]
    total = np.zeros((len(rows), values.shape[1]))
    for root, depth in zip(weights["roots"], weights["depths"], strict=True):
        nodes = np.full(len(rows), root)
        for _ in range(min(depth, MAX_LEAVES)):
            right = cells.take(starts.take(nodes) + rows) > weights["thresholds"].take(nodes)
            nodes = weights["children"].take(2 * nodes + right)
        total += values.take(nodes, axis=0) / len(weights["roots"])
    return np.log(total + 1e-9) if values.shape[1] > 1 else total


def _cells(inputs: Inputs) -> np.ndarray:
    return np.stack([inputs.cells(parent) for parent in range(len(inputs.columns))])
