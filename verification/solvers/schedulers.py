"""Schedulers that attain an optimum."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from verification.models.product import Product


@dataclasses.dataclass(frozen=True)
class Scheduler:
    """From step steps[k] on, state s takes choices[k, s]. A memoryless one has a single row.

    A choice is counted within its state: on a run it is the latent action.
    """

    steps: np.ndarray  # int [K], rising from 0
    choices: np.ndarray  # unsigned [K, S]

    def at(self, step: int) -> np.ndarray:
        """[S], each state's choice at this step."""
        return self.choices[np.searchsorted(self.steps, step, side="right") - 1]


def best_rows(q_values: np.ndarray, starts: np.ndarray, row_to_state: np.ndarray) -> np.ndarray:
    """int [S], the first of each state's rows that has the highest `q_values` [C]."""
    if len(q_values) == len(starts) - 1 and np.all(np.diff(starts) == 1):
        return starts[:-1]
    best = np.full(len(starts) - 1, -np.inf)
    np.maximum.at(best, row_to_state, q_values)
    winners = np.flatnonzero(q_values == best[row_to_state])[::-1]
    rows = starts[:-1].copy()
    rows[row_to_state[winners]] = winners
    return rows


def induction(
    product: Product, final: np.ndarray, side: int
) -> Iterator[tuple[range, np.ndarray, np.ndarray]]:
    """From the last steps to the first: some steps, their optimal rows [N], and their values [N].

    It reads one `side` of the product's bounds, and takes no account of rounding.
    """
    mdp, sign = product.mdp, 1 if product.maximise else -1
    values, first = sign * final[side], sum(stage.steps for stage in product.stages)
    for stage in reversed(product.stages):
        first -= stage.steps
        for step in reversed(range(first, first + stage.steps)):
            q_values = sign * product.reward[side] + product.discount * (stage.matrix @ values)
            rows, later = best_rows(q_values, mdp.starts, mdp.row_to_state), values
            values = np.where(stage.settled, sign * stage.values[side], q_values[rows])
            converged = np.array_equal(later, values)
            yield range(first if converged else step, step + 1), rows, sign * values
            if converged:
                break


def schedule(product: Product, final: np.ndarray, unbounded: np.ndarray | None) -> Scheduler:
    """Greedy through the stages, then `unbounded` rows [N]. What is unknown counts as worst."""
    mdp, last = product.mdp, sum(stage.steps for stage in product.stages)
    kind = np.min_scalar_type(np.diff(mdp.starts).max())
    steps, table = list[int](), list[np.ndarray]()

    def note(step: int, rows: np.ndarray) -> None:
        choices = (rows - mdp.starts[:-1]).astype(kind)
        if table and np.array_equal(choices, table[-1]):
            steps[-1] = step
        else:
            steps.append(step)
            table.append(choices)

    if unbounded is not None or last == 0:
        note(last, mdp.starts[:-1] if unbounded is None else unbounded)
    for alike, rows, _ in induction(product, final, 0 if product.maximise else 1):
        note(alike.start, rows)
    return Scheduler(np.array(steps[::-1]), np.stack(table[::-1]))
