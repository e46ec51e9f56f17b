"""A rule that costs next to nothing, so that the traffic shows."""

from typing import Any


def balance(observation: Any) -> int:
    return int(observation[2] + 0.5 * observation[3] > 0)
