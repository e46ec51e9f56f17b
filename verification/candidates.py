"""Finds values that nearly solve a system. Nothing here is trusted: the engine proves the result."""

import functools

import numpy as np
from scipy import sparse

from verification.linear import DIRECT, Solver
from verification.mdp import rounding
from verification.schedulers import best_rows
from verification.seidel import Seidel
from verification.system import System
import os,time
DEBUG=os.environ.get('CKD'); SW=int(os.environ.get('SW',10)); RED=float(os.environ.get('RED',.1)); TOW=int(os.environ.get('TOW',1));POST=int(os.environ.get('POST',0))

_MAX_ROUNDS, _PATIENCE = 5000, 25


class Search:
    """Values are [n + 2], the exits last. A tolerance (a, r) allows a residual of a + r |v|."""

    def __init__(self, system: System, rows: np.ndarray | None = None) -> None:
        self.system = system
        self.noise = float(rounding(np.diff(system.matrix.indptr).max()))
        self.rows = rows  # the scheduler, which always leaves
        self._solver = Solver()

    @functools.cached_property
    def _seidel(self) -> Seidel:
        return Seidel(self.system.starts, self.system.matrix, self.system.groups)

    def improve(self, gain: np.ndarray, values: np.ndarray, tolerance: tuple[float, float]) -> np.ndarray:
        system, values = self.system, values.copy()
        if system.size > DIRECT:
            values = self._seidel(gain, system.discount, values, tolerance[0] / 2, SW)
        least, stalled = np.inf, 0
        for _ in range(_MAX_ROUNDS):
            worth = gain + system.discount * (system.matrix @ values)
            best = best_rows(worth, system.starts, system.owners)
            allowed = tolerance[0] + tolerance[1] * abs(values[:-2])
            allowed += self.noise / 4 * (abs(values[:-2]) + abs(gain[best]))
            excess = np.max(abs(worth[best] - values[:-2]) / allowed)
            if self.rows is None and excess > 1 and system.may_loop and TOW:
                self.rows, switched = system.leaving, system.size
            else:
                switched = self._switch(best, worth, allowed / 2)
            if DEBUG: print('   ',round(time.process_time(),3),f'{excess:.3g}',switched,values.min(),values.max(),self._solver._mixes_fast)
            least, stalled = (excess, 0) if excess < least / 2 else (least, stalled + 1)
            if not excess > 1 or stalled > (_PATIENCE if switched else 2) and (system.size > DIRECT or not switched):
                break
            reduction = max(RED * min(1, 10*switched / system.size + .01), 0.3 / excess)
            step = self._solver(self._equations(), worth[self.rows] - values[:-2], reduction)
            if not np.isfinite(step).all():
                break
            values[:-2] += step
            if POST: values = self._seidel(gain, system.discount, values, tolerance[0] / 2, POST)
        return values

    def total(self, cost: np.ndarray) -> np.ndarray:
        """[n]: no less than the expected sum of `cost` [n] > 0 under the scheduler, if all goes well."""
        equations, total, rest = self._equations(), np.zeros(len(cost)), cost
        for _ in range(10):
            total += self._solver(equations, rest, 0.01)
            rest = cost - equations @ total
            if not (worst := np.max(rest / cost)) > 0.2:
                break
        return total / (1 - worst)

    def _switch(self, best: np.ndarray, worth: np.ndarray, threshold: np.ndarray) -> int:
        """Takes the clearly better rows, except those that close a trap. Returns how many."""
        old = self.rows
        rows = best if old is None else np.where(worth[best] > worth[old] + threshold, best, old)
        if (old is None or np.any(rows != old)) and (trapped := self.system.trapped(rows)).any():
            rows = np.where(trapped, self.system.leaving if old is None else old, rows)
        self.rows = rows
        return int(np.sum(rows != old))

    def _equations(self) -> sparse.csr_array:
        size = self.system.size
        chosen = self.system.matrix[self.rows]
        chosen.data *= -self.system.discount
        return (sparse.eye_array(size, size + 2, format="csr") + chosen)[:, :size]
