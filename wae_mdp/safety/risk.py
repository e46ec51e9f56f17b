"""Risk is the model's chance of failure from a state and a step."""

from typing import Any

import numpy as np

from verification.models.latent import LatentMdp
from verification.models.product import make_product
from verification.solvers.checking import complemented
from verification.solvers.schedulers import induction
from wae_mdp.safety.failure import Failure


class Risk:
    """Under the model's own policy. What the model does not know has the risk `unknown`."""

    def __init__(self, model: LatentMdp, failure: Failure, unknown: float = 0.0) -> None:
        product = make_product(model, failure.prop)
        final = product.final
        assert final is not None  # a run has a horizon
        if not failure.is_accepted:
            product, final = complemented(product), 1 - final[::-1]
        last = sum(stage.steps for stage in product.stages)
        self.model, self.failure, self._memory = model, failure, product.memory
        self._table = np.zeros((last + 1, final.shape[1]))
        for side, share in enumerate((1 - unknown, unknown)):
            self._table[last] += share * final[side]
            for steps, _, values in induction(product, final, side) if share else ():
                self._table[steps.start : steps.stop] += share * values

    def at(self, step: Any, states: np.ndarray, memory: Any = 0) -> np.ndarray:
        """[B], for indices of the model's states. The arguments broadcast.

        `memory` is that of `Failure` before it reads this step's labels. It must not be settled.
        """
        last, copies = len(self._table) - 1, self._memory.product_states(memory, states)
        return np.clip(self._table[np.minimum(step, last), copies], 0, 1)

    @property
    def at_start(self) -> float:
        """The model's chance that an episode fails."""
        return float(self.model.initial @ self.at(0, np.arange(len(self.model.initial))))
