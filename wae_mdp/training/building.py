"""Builds the latent policy that an objective trains."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from wae_mdp.inputs.task import Task
from wae_mdp.latent.model import EncoderBuilder, LatentModel
from wae_mdp.latent.policy import LatentPolicy
from wae_mdp.latent.settings import ModelSettings
from wae_mdp.training.objectives.adversarial import Adversarial
from wae_mdp.training.objectives.closed_form import ClosedForm
from wae_mdp.training.objectives.variational import Variational

OBJECTIVES: dict[str, type[ClosedForm | Adversarial | Variational]] = {
    "closed_form": ClosedForm,
    "adversarial": Adversarial,
    "variational": Variational,
}


def latent_policy(
    task: Task,
    settings: ModelSettings,
    objective: str,
    rng: np.random.Generator | None = None,
    encoder: EncoderBuilder | None = None,
) -> LatentPolicy:
    """Untrained. A policy whose values will be assigned needs no `rng`."""
    kind = OBJECTIVES[objective]
    model = LatentModel(
        settings,
        task.pool.observations,
        task.pool.actions,
        task.labels,
        rng or np.random.default_rng(0),
        autoregressive=kind.autoregressive,
        uniform_prior=kind.uniform_prior,
        encoder=encoder,
    )
    return LatentPolicy(model, kind.greedy)


def assign(variables: Sequence[tf.Variable], values: Sequence[np.ndarray]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)
