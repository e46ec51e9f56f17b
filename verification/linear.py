"""Approximate solutions of (I - P) x = b, for the sub-stochastic P of one scheduler."""

from collections.abc import Callable

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph, linalg

from verification.mdp import rows_of, segment_ids
from verification.schedulers import best_rows

DIRECT = 1000  # up to so many states, factorise
_KRYLOV_STEPS, _CYCLES, _RESTART = 12, 60, 15
_COARSEST = 500
_DAMPING = 0.8


class Solver:
    """BiCGSTAB while the chains mix fast; from its first failure on, algebraic multigrid."""

    def __init__(self) -> None:
        self._mixes_fast = True
        self._cycle: Callable[[np.ndarray], np.ndarray] | None = None
        self._aggregates: list[np.ndarray] = []

    def __call__(
        self, matrix: sparse.csr_array, right: np.ndarray, reduction: float, changed: bool
    ) -> np.ndarray:
        """Tries to shrink the residual by the factor `reduction`.

        `matrix` is I - P. Unless it has `changed` much, the last multigrid cycle serves again.
        """
        if len(right) <= DIRECT:
            return _factorised(matrix)(right)
        scale = float(np.linalg.norm(right))
        if self._mixes_fast:
            found, _ = linalg.bicgstab(matrix, right / scale, rtol=reduction, maxiter=_KRYLOV_STEPS)
            if np.linalg.norm(right / scale - matrix @ found) <= max(reduction, 0.03):
                return found * scale
            self._mixes_fast = False
        found = np.zeros(len(right))
        for _ in range(_CYCLES // _RESTART):
            if changed or self._cycle is None:
                self._cycle = self._multigrid(matrix, 0)
            step, right = _gcr(matrix, self._cycle, right, _RESTART, reduction * scale)
            found, changed = found + step, not changed and not found.any()
            if not np.linalg.norm(right) > reduction * scale:
                break
        return found

    def _multigrid(
        self, matrix: sparse.csr_array, level: int
    ) -> Callable[[np.ndarray], np.ndarray]:
        """Notay's K-cycle with Jacobi smoothing. The first matrix's aggregates serve later ones."""
        size = matrix.shape[0]
        if size <= _COARSEST:
            return _factorised(matrix)
        if level == len(self._aggregates):
            self._aggregates.append(_aggregated(matrix))
        parents = self._aggregates[level]
        count = parents.max() + 1
        gather = sparse.csc_array(
            (np.ones(size), parents, np.arange(size + 1, dtype=np.int32))
        ).tocsr()
        coarse = gather @ rows_of(matrix.data, parents.take(matrix.indices), matrix.indptr, count)
        below, damped = self._multigrid(coarse, level + 1), _DAMPING / matrix.diagonal()

        def cycle(right: np.ndarray) -> np.ndarray:
            found = damped * right
            rest = gather @ (right - matrix @ found)
            if count > _COARSEST and 2.5 * coarse.nnz < matrix.nnz:
                found += _gcr(coarse, below, rest, 2, 0)[0].take(parents)
            else:
                found += below(rest).take(parents)
            return found + damped * (right - matrix @ found)

        return cycle


def _factorised(matrix: sparse.csr_array) -> Callable[[np.ndarray], np.ndarray]:
    try:
        return linalg.splu(matrix.tocsc()).solve
    except RuntimeError:  # singular in float64
        return lambda right: np.full(len(right), np.nan)


def _aggregated(matrix: sparse.csr_array) -> np.ndarray:
    """int32 [N]: each state joins a strong neighbour. States without any share one aggregate."""
    size, ties = matrix.shape[0], (matrix + matrix.T).tocsr()
    owners = segment_ids(ties.indptr)
    strength = -ties.data * np.random.default_rng(0).uniform(1, 2, ties.nnz)
    partners = ties.indices.take(best_rows(strength, ties.indptr, owners), mode="clip")
    alone = partners == np.arange(size)
    partners[alone] = alone.argmax()
    forest = rows_of(np.ones(size), partners, np.arange(size + 1), size)
    return csgraph.connected_components(forest, directed=False)[1]


def _gcr(
    matrix: sparse.csr_array,
    guess: Callable[[np.ndarray], np.ndarray],
    right: np.ndarray,
    steps: int,
    enough: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Generalised conjugate residuals, which allow `guess` to vary. Returns x and the residual."""
    found, earlier = np.zeros(len(right)), list[tuple[np.ndarray, np.ndarray, float]]()
    for _ in range(steps):
        direction = guess(right)
        image = matrix @ direction
        for old_direction, old_image, old_square in earlier:
            overlap = old_image @ image / old_square
            direction -= overlap * old_direction
            image -= overlap * old_image
        if not (square := image @ image) > 0:
            break
        earlier.append((direction, image, square))
        length = image @ right / square
        found += length * direction
        right = right - length * image
        if enough and np.linalg.norm(right) <= enough:
            break
    return found, right
