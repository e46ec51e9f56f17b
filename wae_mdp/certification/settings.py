"""What is certified, and how surely. Importing this loads no heavy library."""

import dataclasses
import math

from wae_support.errors import InputError
from wae_support.settings import Checked, setting


@dataclasses.dataclass(frozen=True)
class CertificateSettings(Checked):
    properties: tuple[str, ...] = setting((), "A property to certify.", flag="property")
    property_files: tuple[str, ...] = setting(
        (), "A file of more properties.", flag="property_file"
    )
    observation_names: str = setting(
        "",
        "Names for the numbers of an observation, in order: x,speed. Labels may use them, and "
        "the report does. A Dict's keys are in alphabetical order. A blank skips a number.",
    )
    episodes: int = setting(
        1000,
        "Held-out episodes of each policy; some more while a threshold is undecided.",
        low=2,
        high=1_000_000,
    )
    confidence: float = setting(0.955, "Of all the thresholds together.", low=0.5, high=1 - 1e-9)
    reward_range: tuple[float, ...] | None = setting(
        None, "The lowest and highest reward that a step can give, if known: -1,0."
    )
    return_range: tuple[float, ...] | None = setting(
        None,
        "The lowest and highest return of an episode, if known: 0,1. The sum of the rewards so "
        "far must stay in this range, or between it and 0.",
    )
    deployed: str = setting(
        "both", "Whose verdicts decide the exit status.", choices=("both", "latent", "teacher")
    )
    assume_independent: bool = setting(
        False, "Certify even if episodes do not replay from their seeds; this is recorded."
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, ends in (("reward", self.reward_range), ("return", self.return_range)):
            if ends and not (len(ends) == 2 and ends[0] <= ends[1] and math.isfinite(sum(ends))):
                raise InputError(f"--{name}_range takes two finite numbers, the lower first")


@dataclasses.dataclass(frozen=True)
class SamplingSettings(Checked):
    width: float | None = setting(None, "Stop when the intervals are this narrow.", low=1e-12)
    max_episodes: int | None = setting(
        None, "Stop when each policy has this many episodes in all.", low=1, high=10**9
    )
    max_seconds: float | None = setting(
        None, "Start no more episodes after this long; 300 without --max_episodes.", low=1e-3
    )
    workers: int | None = setting(
        None,
        "Processes that play; by default one a core, or one with --num_envs=1.",
        low=1,
        high=100_000,
    )
    ray_address: str | None = setting(
        None, "Play on this Ray cluster: HOST:PORT, auto, or local to start one here."
    )
