"""A saved model, used through its signatures: those, and not our objects, are what is certified."""

import functools
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from policies.spaces.observations import MASK, ObservationLayout
from policies.spaces.policy import Context
from reinforcement_learning.labelling.functions import Traced
from verification.models.latent import LatentMdp, load_latent
from wae_mdp.abstraction.histories import HISTORY_BITS
from wae_support.batching import in_chunks


class SavedModel:
    def __init__(self, folder: Path, layout: ObservationLayout) -> None:
        self._folder, self._layout = folder, layout
        self._saved = tf.saved_model.load(str(folder))

    def __call__(self, signature: str, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        def call(*arrays: np.ndarray) -> dict[str, Any]:
            tensors = dict(zip(inputs, map(tf.constant, arrays), strict=True))
            return self._saved.signatures[signature](**tensors)

        return in_chunks(call, *inputs.values())

    def signature(self, name: str) -> Any:
        return self._saved.signatures[name]

    def has(self, signature: str) -> bool:
        return signature in self._saved.signatures

    @functools.cached_property
    def mdp(self) -> LatentMdp:
        return load_latent(self._folder)

    def act(self, observations: np.ndarray, context: Context) -> np.ndarray:
        """The latent policy. This is a `Policy`."""
        rows, draws = (
            tf.constant(observations.astype(np.float32, copy=False)),
            tf.constant(context.draw),
        )
        return self._saved.signatures["play"](row=rows, draw=draws)["action"].numpy()

    def encode(self, observations: np.ndarray) -> np.ndarray:
        """[B, D] -> states [B]."""
        return in_chunks(
            lambda rows: self("encode", **self._layout.inputs(rows))["state"], observations
        )

    def choose(self, states: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The latent actions that `act` takes."""
        distinct, back = np.unique(states, return_inverse=True)
        cumulative = self("act", state=distinct)["probabilities"].cumsum(1)[back]
        return (cumulative[:, :-1] <= draws[:, None] * cumulative[:, -1:]).sum(1)

    def decode(self, states: np.ndarray, chosen: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The environment's actions for these latent actions, within any mask of `rows`."""
        masks = self._layout.masks(rows)
        given = {} if masks is None else {MASK: masks.astype(np.float32)}
        return self("decode", state=states, latent_action=chosen, **given)["action"]

    def index(
        self,
        states: np.ndarray,
        events: dict[str, np.ndarray],
        terminated: np.ndarray,
        histories: np.ndarray | None = None,
        truncated: np.ndarray | bool = False,
    ) -> np.ndarray:
        """[B] the model's state with these event labels and this ending, or -1 where it has none.

        Of several, it is the one with the history [B] of `label_histories`, or else the first.
        """
        mdp = self.mdp
        names = [name for name in mdp.label_names if name in events]
        own = mdp.labels[:, [mdp.label_names.index(name) for name in names]].T

        def keys(states: np.ndarray, *bits: Any) -> np.ndarray:
            return functools.reduce(lambda key, bit: 2 * key + bit, bits, states)

        known = keys(mdp.states, mdp.terminated, mdp.truncated, *own)
        found = _first_places(
            known, keys(states, terminated, truncated, *(events[n] for n in names))
        )
        if histories is None or not len(mdp.histories):
            return found
        exact = _first_places(
            _first_places(known, known) << HISTORY_BITS | mdp.histories,
            found << HISTORY_BITS | histories & np.bitwise_or.reduce(mdp.histories),
        )
        return np.where(exact >= 0, exact, found)

    def traced_label(self, name: str) -> Traced:
        """A model of format 1 holds the labels that are functions in its signature `trace`."""
        trace, column = self._saved.signatures["trace"], self.mdp.label_names.index(name)

        def of_rows(rows: tf.Tensor) -> tf.Tensor:
            specs = trace.structured_input_signature[1].items()
            zeros = {key: tf.zeros([len(rows), *spec.shape[1:]], spec.dtype) for key, spec in specs}
            return trace(**zeros | {"row": rows})["labels"][:, column]

        return Traced(of_rows, tf.float32)


def _first_places(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of `wanted` first stands in `known`, or -1."""
    order = np.argsort(known, kind="stable")
    found = order.take(np.searchsorted(known, wanted, sorter=order), mode="clip")
    return np.where(known[found] == wanted, found, -1)
