"""How the explicit MDPs are made. Importing this loads no heavy library."""

import dataclasses

from wae_support.settings import Checked, setting

MAX_NETWORK_CHECK_SIZE = 16
# By default, short episodes are played until they have taken so many steps, within these counts.
FIT_STEPS, MIN_FIT_EPISODES, MAX_FIT_EPISODES = 120_000, 1000, 4000
# Smoothing gains nothing from a refit, since training has fitted the flow to the same codes.
REFIT_STEPS = {"counted": 0, "network": 1500}


@dataclasses.dataclass(frozen=True)
class ExtractionSettings(Checked):
    transitions: str = setting("counted", "The P̄ that is checked.", choices=("counted", "network"))
    fit_episodes: int = setting(
        0,
        "Fresh episodes to fit each model on. 0 chooses 1,000, or up to 4,000 if they are short.",
        low=0,
        high=1_000_000,
    )
    exploration: float = setting(
        0.1, "More such episodes, as a share, that try other latent actions.", low=0, high=10
    )
    refit_steps: int | None = setting(
        None,
        "Updates that fit the network P̄ to those episodes: by default 1,500 if it is checked, "
        "and otherwise none. An explicit 0 also keeps it from smoothing the counts.",
        low=0,
    )
    refine: bool = setting(
        True, "Where a counted model is wrong, let it depend on the step, and split its states."
    )
    max_states: int = setting(1900, "Refinement stops at this many states.", low=1, high=100_000)
    max_value_gap: float = setting(
        0.003, "Refinement's tolerance, as a share of the discounted return.", low=0, high=1e9
    )
    max_deadline_error: float = setting(
        0.015, "Refinement's tolerance for the chance of any label by any step.", low=0, high=1e9
    )
    max_transitions: int = setting(
        2_000_000, "About the most entries of the network's table.", low=1, high=5e7
    )
    alarm_recall: float = setting(
        0.9, "The share of failures that the monitor should warn of in time.", low=0.01, high=0.9999
    )

    def episodes(self, length: float) -> int:
        """How many fit each model, if they have this mean length."""
        default = min(max(int(FIT_STEPS / length), MIN_FIT_EPISODES), MAX_FIT_EPISODES)
        return self.fit_episodes or default

    @property
    def updates(self) -> int:
        """Of the network P̄."""
        return REFIT_STEPS[self.transitions] if self.refit_steps is None else self.refit_steps
