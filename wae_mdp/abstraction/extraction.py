"""From the frozen encoder and policy, through fresh episodes, to an explicit latent MDP."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from verification.logic.formulas import Property
from verification.models.latent import LatentMdp
from wae_mdp.abstraction import counting
from wae_mdp.abstraction.criteria import Criteria
from wae_mdp.abstraction.encoded_episodes import EncodedEpisodes
from wae_mdp.abstraction.enumeration import enumerate_network, with_truncation
from wae_mdp.abstraction.partition import Partition
from wae_mdp.abstraction.periods import with_periods
from wae_mdp.abstraction.refinement import refine
from wae_mdp.abstraction.settings import ExtractionSettings
from wae_mdp.abstraction.smoothing import smoothed
from wae_mdp.latent.policy import LatentPolicy


@dataclasses.dataclass(frozen=True)
class Extracted:
    mdp: LatentMdp
    partition: Partition
    refinement: list[dict]  # the size and the errors before it, and after it if it was needed


def extract(
    policy: LatentPolicy,
    horizon: int,
    samples: Sequence[EncodedEpisodes],
    asked: Sequence[Property],
    settings: ExtractionSettings,
    known_rewards: Sequence[float],
    rng: np.random.Generator,
) -> Extracted:
    """The model of the policy that played `samples[0]`. The teacher's is always counted.

    `known_rewards` are rewards that the environment can give, beside those of the samples.
    """
    own = samples[0]
    rewards = np.concatenate([known_rewards, *(s.episodes.steps.reward for s in samples)])
    reward_range = np.array([rewards.min(), rewards.max()])
    if settings.transitions == "network" and not own.by_teacher:
        mdp = enumerate_network(policy, horizon, reward_range, own.codes, settings.max_transitions)
        return Extracted(with_truncation(mdp, own), Partition(policy.model), [])

    codes, forest, figures, refining = [s.codes for s in samples], None, [], False
    mdp, taken = counting.count_with_transitions(policy, horizon, samples, codes)
    if settings.refine:
        criteria = Criteria(own, mdp.label_names, asked, settings)
        figures.append(criteria.figures(mdp, rng))
        if refining := not criteria.are_met(mdp, figures[0]):
            mdp, taken, forest = refine(policy, horizon, samples, criteria, settings.max_states)
    if settings.refit_steps != 0 and not own.by_teacher:
        mdp = smoothed(mdp, taken, policy)
    if refining:
        mdp = with_periods(mdp, taken, own.episodes.steps.step)
        figures.append(criteria.figures(mdp, rng))
    mdp = dataclasses.replace(mdp, reward_range=reward_range)
    return Extracted(mdp, Partition(policy.model, forest), figures)
