"""MiniGrid's DoorKey as four stacked 56×56 frames, and a rule that reads only their pixels."""

import collections
from typing import Any

import gymnasium
import numpy as np
from minigrid.core.actions import Actions
from minigrid.core.grid import Grid
from minigrid.core.world_object import Door, Goal, Key
from minigrid.wrappers import ImgObsWrapper, RGBImgPartialObsWrapper

TILE, VIEW, FRAMES = 8, 7, 4
AGENT, UP = (3, 6), 3  # its column and row in the view, and its direction there
AHEAD = [(1, 0), (0, 1), (-1, 0), (0, -1)]


def _pixels(thing: Any, agent: int | None = None) -> bytes:
    return Grid.render_tile(thing, agent, True, TILE).astype(np.uint8).tobytes()


TILES = {
    _pixels(None): "floor",
    _pixels(None, UP): "floor",
    _pixels(Key("yellow"), UP): "carried",
    _pixels(Key("yellow")): "key",
    _pixels(Goal()): "goal",
    _pixels(Door("yellow", is_locked=True)): "locked",
    _pixels(Door("yellow", is_open=True)): "open",
}


def make(size: int = 6) -> gymnasium.Env:
    env = gymnasium.make(f"MiniGrid-DoorKey-{size}x{size}-v0")
    return gymnasium.wrappers.FrameStackObservation(
        ImgObsWrapper(RGBImgPartialObsWrapper(env, TILE)), FRAMES
    )


def rule(frames: np.ndarray) -> int:
    """Takes a shortest way to the next thing that it needs, or turns until it sees one."""
    tiles = frames[-1].reshape(VIEW, TILE, VIEW, TILE, 3)
    view = {(x, y): TILES.get(tiles[y, :, x].tobytes()) for x, y in np.ndindex(VIEW, VIEW)}
    uses = {"goal": Actions.forward, "locked": Actions.toggle, "open": Actions.forward}
    if view[AGENT] != "carried":
        uses = {"key": Actions.pickup}
    plans = (_first_move(view, thing, use) for thing, use in uses.items() if thing in view.values())
    return int(next((move for move in plans if move is not None), Actions.right))


def _first_move(view: dict, thing: str, use: Actions) -> Actions | None:
    """Of a breadth-first search for a place that faces `thing`."""
    first: dict[tuple, Actions | None] = {(*AGENT, UP): None}
    queue = collections.deque(first)
    while queue:
        x, y, facing = here = queue.popleft()
        ahead = x + AHEAD[facing][0], y + AHEAD[facing][1]
        if view.get(ahead) == thing:
            return use if first[here] is None else first[here]
        moves = {Actions.forward: (*ahead, facing)} if view.get(ahead) in ("floor", "open") else {}
        moves |= {Actions.left: (x, y, (facing - 1) % 4), Actions.right: (x, y, (facing + 1) % 4)}
        for move, there in moves.items():
            if there not in first:
                first[there] = move if first[here] is None else first[here]
                queue.append(there)
    return None


gymnasium.register("PixelDoorKey-v0", entry_point=make, max_episode_steps=360)
