"""Writes an MDP that has one initial state: Storm's DRN, PRISM's explicit files, Graphviz."""

import itertools
from collections.abc import Iterator

import numpy as np

from verification.mdp import Mdp
from wae_support.errors import InputError

MAX_DRAWN_STATES = 500
MAX_DRAWN_TRANSITIONS = 5000
_BLOCK = 1000  # states

_Choice = tuple[list[float], list[str]]  # its rewards, and its edges as text


def drn_lines(mdp: Mdp) -> Iterator[str]:
    yield f"@type: {'DTMC' if mdp.is_chain else 'MDP'}\n@value_type: double\n@parameters\n\n"
    yield f"@reward_models\n{' '.join(mdp.rewards)}\n"
    yield f"@nr_states\n{mdp.size}\n@nr_choices\n{mdp.starts[-1]}\n@model\n"
    nothing = f" {[0] * len(mdp.rewards)}" if mdp.rewards else ""
    for state, names, choices in _states(mdp, "\t\t{} : {}\n"):
        yield f"state {state}{nothing}{''.join(f' {name}' for name in names)}\n"
        for index, (rewards, edges) in enumerate(choices):
            yield f"\taction {index} {rewards}\n" if rewards else f"\taction {index}\n"
            yield "".join(edges)


def prism_files(mdp: Mdp) -> dict[str, Iterator[str]]:
    """The lines of each file, by the ending of its name."""
    files = {
        ".tra": _prism_edges(mdp, None),
        ".sta": _prism_states(mdp),
        ".lab": _prism_labels(mdp),
    }
    for index, name in enumerate(mdp.rewards):
        files[f".{name}.trew"] = _prism_edges(mdp, index)
    return files


def dot_lines(mdp: Mdp, numbers: np.ndarray) -> Iterator[str]:
    """`numbers` [S] are what the states are called."""
    if mdp.size > MAX_DRAWN_STATES or mdp.transitions.nnz > MAX_DRAWN_TRANSITIONS:
        raise InputError(
            f"Graphviz is for up to {MAX_DRAWN_STATES} states and {MAX_DRAWN_TRANSITIONS:,} "
            f"transitions; this model has {mdp.size:,} and {mdp.transitions.nnz:,}"
        )
    yield "digraph model {\n  rankdir=LR;\n  node [shape=box, style=rounded];\n"
    for state, names, choices in _states(mdp, ' -> s{} [label="{:.4g}"];\n'):
        shown = "\\n".join(name.replace("\\", "\\\\").replace('"', '\\"') for name in names)
        yield f'  s{state} [label="{numbers[state]}\\n{shown}"];\n'
        for index, (rewards, edges) in enumerate(choices):
            source, earned = f"s{state}", "".join(f" [{reward:.4g}]" for reward in rewards)
            if len(choices) > 1 or any(rewards):
                source = f"s{state}_{index}"
                yield f"  {source} [shape=point];\n"
                yield f'  s{state} -> {source} [label="{index}{earned}", arrowhead=none];\n'
            yield from (f"  {source}{edge}" for edge in edges)
    yield "}\n"


def _prism_edges(mdp: Mdp, reward: int | None) -> Iterator[str]:
    """Probabilities; or, for one reward model, each choice's reward on all of its edges."""
    merged = mdp.transitions.copy()
    merged.sum_duplicates()
    count = merged.nnz
    if reward is not None:
        name = list(mdp.rewards)[reward]
        count = np.diff(merged.indptr)[mdp.rewards[name] != 0].sum()
        yield f'# Reward structure "{name}"\n# Transition rewards\n'
    yield f"{mdp.size} {count}\n" if mdp.is_chain else f"{mdp.size} {mdp.starts[-1]} {count}\n"
    for state, _, choices in _states(mdp, " {} {}" if reward is None else " {} "):
        for index, (rewards, edges) in enumerate(choices):
            source = state if mdp.is_chain else f"{state} {index}"
            if reward is None or rewards[reward]:
                end = "\n" if reward is None else f"{rewards[reward]}\n"
                between = f"{end}{source}"  # ends one line, and begins the next
                yield f"{source}{between.join(edges)}{end}"


def _prism_states(mdp: Mdp) -> Iterator[str]:
    yield "(s)\n"
    yield from (f"{state}:({state})\n" for state in range(mdp.size))


def _prism_labels(mdp: Mdp) -> Iterator[str]:
    labels = dict.fromkeys(["init", "deadlock"], np.zeros(mdp.size, bool)) | _labels(mdp)
    yield " ".join(f'{number}="{name}"' for number, name in enumerate(labels)) + "\n"
    held, numbers = np.column_stack(list(labels.values())), list(map(str, range(len(labels))))
    for state in np.flatnonzero(held.any(1)).tolist():
        yield f"{state}: {' '.join(itertools.compress(numbers, held[state].tolist()))}\n"


def _labels(mdp: Mdp) -> dict[str, np.ndarray]:
    return dict(mdp.labels) | {"init": mdp.initial > 0}


def _states(mdp: Mdp, edge: str) -> Iterator[tuple[int, list[str], list[_Choice]]]:
    """Each state with its labels and choices. Successors come in order, each once.

    `edge` formats a successor and its probability.
    """
    labels = _labels(mdp)
    for begin in range(0, mdp.size, _BLOCK):
        starts = mdp.starts[begin : begin + _BLOCK + 1]
        matrix = mdp.transitions[starts[0] : starts[-1]].copy()
        matrix.sum_duplicates()
        edges = list(map(edge.format, matrix.indices.tolist(), matrix.data.tolist(), strict=True))
        rewards = np.array([earned[starts[0] : starts[-1]] for earned in mdp.rewards.values()])
        choices = list(
            zip(
                rewards.reshape(-1, matrix.shape[0]).T.tolist(),
                (edges[low:high] for low, high in itertools.pairwise(matrix.indptr.tolist())),
                strict=True,
            )
        )
        held = np.array([truth[begin : begin + _BLOCK] for truth in labels.values()]).T.tolist()
        for offset, (low, high) in enumerate(itertools.pairwise((starts - starts[0]).tolist())):
            yield begin + offset, list(itertools.compress(labels, held[offset])), choices[low:high]
