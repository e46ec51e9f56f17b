"""The model's optimal scheduler for a min or max, as a policy of the real environment."""

import numpy as np

from policies.spaces.policy import Context
from reinforcement_learning.labelling.labels import Labels
from verification.logic.formulas import Property
from verification.models.product import make_product
from verification.solvers import checking
from wae_mdp.abstraction.histories import label_bits
from wae_mdp.storage.loading import SavedModel


class SchedulerPolicy:
    """In a state that the model does not know, the latent policy chooses."""

    def __init__(self, model: SavedModel, labels: Labels, prop: Property) -> None:
        self._model, self._labels = model, labels
        self._scheduler = checking.check(model.mdp, prop).scheduler
        self._automaton = make_product(model.mdp, prop).memory
        self._memories: dict[int, int] = {}  # of the running episodes, by their seeds
        self._labelled: dict[int, tuple[int, int]] = {}  # their last labels, and their histories

    def __call__(self, observations: np.ndarray, context: Context) -> np.ndarray:
        assert context.labels is not None and self._scheduler is not None
        model, states = self._model, self._model.encode(observations)
        events, histories = self._labels.events(context.labels), self._histories(context)
        index = model.index(states, events, np.zeros(len(states), bool), histories)
        chosen = model.choose(states, context.draw)
        places = zip(seeds := context.seed.tolist(), context.step.tolist(), strict=True)
        memory = np.array([self._memories[seed] if step else 0 for seed, step in places])
        product_states = self._automaton.product_states(memory, np.maximum(index, 0))
        for step in np.unique(context.step):
            rows = (context.step == step) & (index >= 0)
            chosen[rows] = self._scheduler.at(step)[product_states[rows]]
        held = dict(zip(self._labels.names, context.labels.T, strict=True))
        memory = self._automaton.update(memory, context.step, held)
        self._memories = dict(zip(seeds, memory.tolist(), strict=True))
        return model.decode(states, chosen, observations)

    def _histories(self, context: Context) -> np.ndarray:
        assert context.labels is not None
        bits, seeds = label_bits(context.labels), context.seed.tolist()
        places = zip(seeds, context.step, bits, strict=True)
        before = np.array([self._labelled[seed] if t else (now, 0) for seed, t, now in places])
        histories = before[:, 1] | (before[:, 0] ^ bits)
        self._labelled = dict(zip(seeds, zip(bits, histories, strict=True), strict=True))
        return histories
