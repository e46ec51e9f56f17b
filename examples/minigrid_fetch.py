"""A rule that reads the mission of MiniGrid's Fetch tasks, such as "go get a red ball"."""

import collections

from minigrid.core.actions import Actions
from minigrid.core.constants import COLOR_TO_IDX, OBJECT_TO_IDX

START = (3, 6, 0, -1)  # the agent's cell in its own view, and the way it faces


def fetch(observation) -> int:
    """Starts a shortest way to the object that the mission names, or turns to look for it."""
    colour, kind = observation["mission"].split()[-2:]
    wanted, view = [OBJECT_TO_IDX[kind], COLOR_TO_IDX[colour]], observation["image"].tolist()
    first_actions, queue = {START: Actions.pickup}, collections.deque([START])
    while queue:
        x, y, dx, dy = pose = queue.popleft()
        moves = {Actions.left: (x, y, dy, -dx), Actions.right: (x, y, -dy, dx)}
        if 0 <= x + dx < len(view) and 0 <= y + dy < len(view):
            ahead = view[x + dx][y + dy]
            if ahead[:2] == wanted:
                return int(first_actions[pose])
            if ahead[0] == OBJECT_TO_IDX["empty"]:
                moves = {Actions.forward: (x + dx, y + dy, dx, dy), **moves}
        for action, after in moves.items():
            if after not in first_actions:
                first_actions[after] = action if pose == START else first_actions[pose]
                queue.append(after)
    return int(Actions.left)
