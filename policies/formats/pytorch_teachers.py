"""Teachers of Stable-Baselines3 and PyTorch. They run code, in a host that has those libraries."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from policies.formats import sb3_files
from policies.formats.binding import as_policy, required_masks, shapes
from policies.formats.model import Arrays, Input, Model, State
from policies.formats.model_inputs import is_keyed, leaves_by_path
from policies.formats.model_outputs import to_actions
from policies.formats.pytorch import entries
from policies.spaces.actions import ActionLayout
from policies.spaces.leaves import Leaf, TextLeaf
from policies.spaces.observations import ObservationLayout
from policies.spaces.policy import Context, Policy
from wae_support.errors import InputError
from wae_support.processes.hosts import Host, Kept


def open_teacher(
    path: Path, observations: ObservationLayout, actions: ActionLayout, host: Host, env: Kept | None
) -> Policy:
    """`env` is an instance of the environment, which an agent of Stable-Baselines3 must fit."""
    if path.suffix.lower() == ".zip":
        agent = host.create(entries.open_agent, str(path), sb3_files.setup(path), env)
        return AgentPolicy(agent, observations, actions)
    network = host.create(entries.open_network, str(path))
    return as_policy(_model(path, network, observations, actions), observations, actions)


class AgentPolicy:
    def __init__(self, agent: Any, observations: ObservationLayout, actions: ActionLayout) -> None:
        self._agent, self._observations, self._actions = agent, observations, actions
        facts = agent.facts()
        self.uses_mask, self.has_memory = facts["uses_mask"], facts["has_memory"]
        self.summary: str = facts["summary"]

    def __call__(self, flat: np.ndarray, context: Context) -> np.ndarray:
        masks = required_masks(self._observations, flat) if self.uses_mask else None
        batch = self._observations.batch_of(flat)
        chosen = self._agent.act(batch, context.seed, context.step, masks)
        return to_actions(chosen.reshape(len(flat), -1), self._actions)


def _model(
    path: Path, network: Any, observations: ObservationLayout, actions: ActionLayout
) -> Model:
    """With the inputs that the file records, or else the first that the network runs on."""
    recorded, errors = network.inputs(), []
    for inputs in (
        [[Input(name, shape, np.dtype(kind)) for name, shape, kind in recorded]]
        if recorded
        else _usual_inputs(path, network, observations)
    ):
        # Zeros might leave a state as it is.
        ones = {i.name: np.ones([size or 1 for size in i.shape], i.dtype) for i in inputs}
        try:
            return _with_buffers(network, inputs, *network.probe(ones))
        except InputError as error:
            errors.append(error)
    raise InputError(
        f"{path} does not take an observation of shape {shapes(observations)}; {errors[0]}"
    )


def _with_buffers(network: Any, inputs: list[Input], is_random: bool, kept: Arrays) -> Model:
    """Buffers that a call changes are the state of one episode."""
    seeds: list[int | None] = [None]
    return Model(
        inputs + [Input(name, x.shape, x.dtype) for name, x in kept.items()],
        run=lambda feed: network.run(feed, seeds[0]),
        seed=(lambda seed: seeds.__setitem__(0, seed)) if is_random else None,
        states=tuple(State(name, name, x) for name, x in kept.items()),
    )


def _usual_inputs(
    path: Path, network: Any, observations: ObservationLayout
) -> Iterator[list[Input]]:
    """The ways in which a network may take an observation, where its file has no shapes."""
    arguments, real = network.arguments(), np.dtype(network.precision())
    masks = [Input(name, (None, None), np.dtype(bool)) for name in arguments if "mask" in name]
    arguments = [name for name in arguments if "mask" not in name]
    parts = {k: x for k, x in leaves_by_path(observations).items() if not isinstance(x, TextLeaf)}
    if len(arguments) == 1 and isinstance(observations.structure, dict):
        arguments = [f"{arguments[0]}/{key}" for key in parts]
    if is_keyed(observations):
        leaves = [parts.get(name.split("/", 1)[-1]) for name in arguments]
    elif len(arguments) == 1 and len(parts) > 1:
        leaves = [Leaf((sum(x.size for x in parts.values()),), "float32", 0, None)]
    else:
        leaves = list(parts.values())
    if len(leaves) != len(arguments) or None in leaves:
        raise InputError(
            f"{path} takes {', '.join(arguments)}, but an observation has shape "
            f"{shapes(observations)}; save a recurrent network with torch.export, which records "
            "the shape of its state"
        )
    for forms in zip(*(_forms(leaf, real) for leaf in leaves if leaf), strict=True):
        yield [Input(name, *form) for name, form in zip(arguments, forms, strict=True)] + masks


def _forms(leaf: Leaf, real: np.dtype) -> list[tuple[tuple[int | None, ...], np.dtype]]:
    """Shapes and types, in the order in which they are tried."""
    flat, own = (None, leaf.width), (None, *leaf.shape)
    if leaf.values:
        return [(own, np.dtype(np.int64)), (flat, real), ((None, 1), real)]
    return [(own, real), (flat, real), (own, np.dtype(leaf.dtype))]
