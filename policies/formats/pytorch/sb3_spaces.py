"""Compares an environment's spaces with an agent's."""

from __future__ import annotations

from typing import Any

import numpy as np
from stable_baselines3.common.preprocessing import (
    is_image_space,
    is_image_space_channels_first,
    spaces,
)


def stacking_axis(box: Any) -> int:
    return 0 if is_image_space(box) and is_image_space_channels_first(box) else -1


def parts(space: Any) -> dict[str, Any]:
    """A Dict's spaces by key, or any other space under the empty key."""
    return dict(space.spaces) if isinstance(space, spaces.Dict) else {"": space}


def channels_first(space: Any) -> Any:
    """With images transposed, as the agent's space has them."""

    def transposed(box: Any) -> Any:
        if not is_image_space(box) or is_image_space_channels_first(box):
            return box
        return spaces.Box(0, 255, (box.shape[2], *box.shape[:2]), np.uint8)

    return space_of({key: transposed(part) for key, part in parts(space).items()})


def shapes(space: Any) -> str:
    def shown(part: Any) -> Any:
        return (
            part.shape
            if isinstance(part, spaces.Box)
            else " ".join(str(part).partition("(<")[0].split())
        )

    return ", ".join(f"{key} {shown(x)}".strip() for key, x in sorted(parts(space).items()))


def same_space(first: Any, second: Any) -> bool:
    """Whatever the types of their numbers. The largest float32 counts as no bound."""

    def bounds(box: Any) -> np.ndarray:
        return np.clip(np.array([box.low, box.high], float), -1e30, 1e30)

    return shapes(first) == shapes(second) and all(
        np.allclose(bounds(part), bounds(parts(second)[key]))
        for key, part in parts(first).items()
        if isinstance(part, spaces.Box)
    )


def space_of(by_key: dict[str, Any]) -> Any:
    """The inverse of `parts`."""
    return by_key[""] if "" in by_key else spaces.Dict(by_key)
