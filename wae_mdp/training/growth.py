"""Gives a latent policy that stays behind its teacher a longer code.

A greedy policy takes one action in a code, so more latent actions would give it no finer control.
More bits alone give little too: the likelihood of P̄ charges for each bit that is used, and only a
larger weight on imitation pays for them.
"""

import dataclasses

import numpy as np

from policies.networks.layers import Mlp
from reinforcement_learning.labelling.labels import Labels
from wae_mdp.latent.model import LatentModel, latent_size
from wae_mdp.latent.settings import MAX_LATENT_SIZE, ModelSettings
from wae_mdp.training.settings import ObjectiveSettings

MAX_GROWTHS = 2
MORE_BITS, IMITATION_FACTOR = 9, 10.0  # of one growth


def grown(
    model: ModelSettings, objective: ObjectiveSettings, labels: Labels, growths: int
) -> tuple[ModelSettings, ObjectiveSettings]:
    """The settings after so many growths."""
    bits = min(latent_size(model, labels) + growths * MORE_BITS, MAX_LATENT_SIZE)
    weight = objective.imitation_weight * IMITATION_FACTOR**growths
    return (
        dataclasses.replace(model, latent_size=bits),
        dataclasses.replace(objective, imitation_weight=weight),
    )


def inherit(model: LatentModel, smaller: LatentModel) -> None:
    """Makes `model` act as `smaller` does: no network reads the new bits yet.

    The flows stay untrained, since the masks of a MADE depend on its size.
    """
    for name in ("feature_scale", "reward_scale", "action_scale", "encoder"):
        pairs = zip(getattr(model, name).variables, getattr(smaller, name).variables, strict=True)
        for variable, old in pairs:
            variable[..., : old.shape[-1]].assign(old)
    model.reward_unit.assign(smaller.reward_unit)
    for name in ("policy", "action_encoder", "action_decoder", "reward", "decoder"):
        if network := getattr(model, name):
            _inherit_reader(network, getattr(smaller, name), smaller.size)


def _inherit_reader(network: Mlp, smaller: Mlp, bits: int) -> None:
    """Of a network whose input begins with a code, which had so many `bits`."""
    for variable, old in zip(network.variables, smaller.variables, strict=True):
        new_rows = [bits] * (variable.shape[0] - old.shape[0])
        variable.assign(np.insert(old.numpy(), new_rows, 0, axis=0))
