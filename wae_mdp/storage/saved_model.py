"""Writes RUN/model and RUN/teacher_model, SavedModels that need none of our code."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from policies.spaces.observations import MASK
from verification.models.latent import LatentMdp, save_tables, table_variables
from wae_mdp.abstraction.extraction import Extracted
from wae_mdp.abstraction.model_error import expected_counts
from wae_mdp.abstraction.partition import find
from wae_mdp.latent.policy import LatentPolicy

Outputs = dict[str, tf.Tensor]
UNVISITED_WEIGHT = 1e-12  # of a row that the policy does not reach


class _Signatures:
    def __init__(self, policy: LatentPolicy, extracted: Extracted) -> None:
        self._policy, self._partition, self._model = policy, extracted.partition, policy.model
        self._lookup = table_variables(step_tables(extracted.mdp))
        self._actions = extracted.mdp.policy.shape[1]
        self.variables = [*self._lookup.values(), *self._model.variables]

    def _states(self, rows: tf.Tensor) -> tf.Tensor:
        return self._partition(rows, self._policy.encode(rows))

    def encode(self, *observation: tf.Tensor) -> Outputs:
        return {"state": self._states(self._model.observations.flatten_tensors(observation))}

    def act(self, state: tf.Tensor) -> Outputs:
        return {"probabilities": self._policy.probabilities(state)}

    def decode(self, state: tf.Tensor, latent_action: tf.Tensor, *mask: tf.Tensor) -> Outputs:
        masks = mask[0] > 0 if mask else None
        return {"action": self._policy.decode_within(state, latent_action, masks)}

    def step(self, state: tf.Tensor, latent_action: tf.Tensor, next_state: tf.Tensor) -> Outputs:
        """What the model does not know has probability 0."""
        lookup = self._lookup
        source, has_source = find(lookup["states"], state)
        target, has_target = find(lookup["states"], next_state)
        row = source * self._actions + latent_action
        edge, has_edge = find(lookup["edges"], row * lookup["states"].shape[0] + target)
        chance = tf.gather(lookup["probabilities"], edge)
        reward = tf.gather(lookup["rewards"], row)
        return {
            "probability": chance * tf.cast(has_source & has_target & has_edge, tf.float64),
            "reward": tf.where(has_source, reward, lookup["usual_reward"]),
        }

    def network_step(
        self, state: tf.Tensor, latent_action: tf.Tensor, next_state: tf.Tensor
    ) -> Outputs:
        return self._policy.network_step(state, latent_action, next_state)

    def describe(self, state: tf.Tensor) -> Outputs:
        return {"observation": self._policy.describe(state)}

    def unfamiliarity(self, state: tf.Tensor) -> Outputs:
        return {"unfamiliarity": self._policy.unfamiliarity(state)}

    def play(self, row: tf.Tensor, draw: tf.Tensor) -> Outputs:
        return {"action": self._policy.play(row, draw)}

    def inputs(self) -> dict[str, list[tf.TensorSpec]]:
        def spec(name: str, kind: Any, *shape: int) -> tf.TensorSpec:
            return tf.TensorSpec([None, *shape], kind, name)

        state, action, following = (
            spec(n, tf.int64) for n in ("state", "latent_action", "next_state")
        )
        layout = self._model.observations
        row, draw = spec("row", tf.float32, layout.size), spec("draw", tf.float64)
        mask = [spec(MASK, tf.float32, layout.mask.size)] if layout.mask else []
        return {
            "encode": layout.input_specs(),
            "act": [state],
            "decode": [state, action, *mask],
            "step": [state, action, following],
            "network_step": [state, action, following],
            "describe": [state],
            "unfamiliarity": [state],
            "play": [row, draw],
        }


def save_model(path: Path, policy: LatentPolicy, extracted: Extracted) -> None:
    source = _Signatures(policy, extracted)
    save_tables(path, extracted.mdp, _traced(source), source.variables)


def save_teacher_model(path: Path, policy: LatentPolicy, extracted: Extracted) -> None:
    """`policy` lends its encoder. The one latent action is to follow the teacher."""
    source = _Signatures(policy, extracted)
    save_tables(path, extracted.mdp, _traced(source, ("encode", "step")), source.variables)


def _traced(source: _Signatures, only: Sequence[str] = ()) -> dict[str, Any]:
    return {
        name: tf.function(getattr(source, name), autograph=False).get_concrete_function(*specs)
        for name, specs in source.inputs().items()
        if name in only or not only
    }


def step_tables(mdp: LatentMdp) -> dict[str, np.ndarray]:
    """The model over the states that `encode` gives, sorted for searching.

    Those show no step, outcome or history. So a row is the mean of the model's rows for them all,
    each weighted by how often an episode takes it.
    """
    actions, (visits, taken) = mdp.policy.shape[1], expected_counts(mdp)
    states, encoded = np.unique(mdp.states, return_inverse=True)
    merged = (encoded[:, None] * actions + np.arange(actions)).ravel()
    known = (mdp.known & ~mdp.terminated[:, None]).ravel()
    weights = known * ((visits[:, None] * mdp.policy).ravel() + UNVISITED_WEIGHT)
    totals = np.bincount(merged, weights, len(states) * actions)
    divisors = np.where(totals > 0, totals, 1)
    counts = known[mdp.rows] * (taken + UNVISITED_WEIGHT * mdp.probabilities)
    places = merged[mdp.rows] * len(states) + encoded[mdp.columns]
    edges, edge = np.unique(places, return_inverse=True)
    rewards = np.bincount(merged, weights * np.where(known, mdp.rewards.ravel(), 0)) / divisors
    usual_reward = np.median(mdp.rewards[mdp.known])
    return {
        "states": states,
        "edges": edges,
        "probabilities": np.bincount(edge, counts) / divisors[edges // len(states)],
        "rewards": np.where(totals > 0, rewards, usual_reward),
        "usual_reward": usual_reward,
    }
