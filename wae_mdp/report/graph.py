"""A model's Markov chain, with its states merged into few enough nodes to draw."""

import math
import string

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from verification.io.descriptions import held_labels
from wae_mdp.abstraction.model_error import arrivals, occupancy
from wae_mdp.abstraction.partition import CODE_BITS
from wae_mdp.report.plots import heat, hue
from wae_mdp.report.sample import Sample

MAX_CODES, MAX_PATTERNS = 18, 14  # that have nodes of their own; a pattern is a set of labels
MIN_CHANCE = 0.15  # of an edge, given that the chain leaves its node, unless the graph needs it
EARLY_DISCOUNT, DARK = 0.97, 0.6  # the latter is a risk, whose colour needs light text


def latent_graph(sample: Sample) -> dict:
    """Every state is in some node, so the graph is as connected as the model."""
    model = sample.model
    step, leaving = arrivals(model), occupancy(model)
    visits = model.initial + step @ leaving
    node, pattern = _nodes(sample, visits)
    member = sparse.csr_array((visits > 0, (node, np.arange(len(node)))), dtype=float)
    totals = member @ visits
    member, totals = member[np.flatnonzero(totals)], totals[totals > 0]
    flows = (member @ step @ sparse.diags_array(leaving) @ member.T).toarray().T
    np.fill_diagonal(flows, 0)
    x, y = _layout(flows, 1 - member @ occupancy(model, EARLY_DISCOUNT) / totals)
    commonest = (member.toarray() * visits).argmax(1)
    patterns = {
        state: (", ".join(held_labels(model, state)) or "no label")
        if pattern[state] >= 0
        else "other"
        for state in commonest
    }
    legend = list(dict.fromkeys(patterns[state] for state in commonest[np.argsort(x)]))
    risks, nodes = _risks(sample, member), []
    for i, state in enumerate(commonest):
        number, is_final = legend.index(patterns[state]), bool(model.ended[state])
        text = sample.descriptions.of(model.states[state], held_labels(model, state), is_final)
        nodes.append(
            {
                "x": x[i],
                "y": y[i],
                "radius": 9 + 11 * math.sqrt(totals[i] / totals.max()),
                "fill": hue(number) if risks is None else heat(risks[i]),
                "is_dark": risks is not None and risks[i] > DARK,
                "letter": string.ascii_uppercase[number],
                "is_final": is_final,
                "text": f"{totals[i]:.3g} visits an episode, most at {text}",
            }
        )
    return {
        "nodes": nodes,
        "edges": [(nodes[i], nodes[j], chance) for i, j, chance in _edges(flows)],
        "legend": list(zip(string.ascii_uppercase, legend, strict=False)),
    }


def _nodes(sample: Sample, visits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each state's node and pattern. Rare and final codes of one pattern share a node."""
    model = sample.model
    marks = np.column_stack([model.labels, model.terminated, model.truncated])
    pattern = _commonest(marks, visits * (1 + model.horizon * model.ended), MAX_PATTERNS)
    codes = np.column_stack([model.states % 2**CODE_BITS * (pattern >= 0) * ~model.ended, pattern])
    code = _commonest(codes, visits, MAX_CODES)
    return np.unique(np.column_stack([code, pattern]), axis=0, return_inverse=True)[1], pattern


def _commonest(rows: np.ndarray, weights: np.ndarray, most: int) -> np.ndarray:
    """[S] equal for equal `rows` [S, ·], and −1 for all but the `most` heaviest kinds."""
    kind = np.unique(rows, axis=0, return_inverse=True)[1]
    return np.where(np.isin(kind, np.argsort(-np.bincount(kind, weights))[:most]), kind, -1)


def _risks(sample: Sample, member: sparse.csr_array) -> np.ndarray | None:
    """[nodes] the mean over held-out visits, and NaN without any."""
    if sample.risks is None:
        return None
    seen, size = (sample.index >= 0) & ~np.isnan(sample.risks), member.shape[1]
    counts = member @ np.bincount(sample.index[seen], minlength=size)
    sums = member @ np.bincount(sample.index[seen], sample.risks[seen], size)
    return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)


def _edges(flows: np.ndarray) -> list[tuple[int, int, float]]:
    """The likely ones, each node's main way in, and a spanning tree of the heaviest."""
    chances = flows / (flows.sum(1, keepdims=True) + 1e-300)
    tree = csgraph.minimum_spanning_tree(sparse.csr_array(-flows)).toarray() < 0
    drawn = (flows > 0) & ((chances > MIN_CHANCE) | (flows == flows.max(0)) | tree)
    return [(i, j, chances[i, j]) for i, j in np.argwhere(drawn)]


def _layout(flows: np.ndarray, lateness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Columns from early to late. Within one, each node moves towards its neighbours."""
    count, near = len(flows), flows + flows.T + 1e-12
    np.fill_diagonal(near, 0)
    columns = np.array_split(np.argsort(lateness), min(count, math.ceil(1.5 * math.sqrt(count))))
    x, y = np.zeros(count), np.linspace(0, 1, count)
    for _ in range(8):
        for number, column in enumerate(columns):
            wanted = near[column] @ y / (near[column].sum(1) + 1e-300)
            x[column] = (number + 0.5) / len(columns)
            y[column[np.argsort(wanted)]] = (
                np.arange(len(column)) + 0.35 + number % 2 * 0.3
            ) / len(column)
    return x, y
