"""Teachers that are Python functions or classes, from one raw observation to one action."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from policies.formats.binding import PROBED, seeds_from, shapes
from policies.formats.controllers import INFO, Controller, Steps
from policies.formats.model_outputs import check_output, to_actions
from policies.spaces.actions import ActionLayout
from policies.spaces.observations import MASK, ObservationLayout
from policies.spaces.policy import Context
from wae_support.errors import InputError, RunError
from wae_support.processes.hosts import Host


class FunctionPolicy:
    """`module:name` is imported by the host, and runs there. A callable runs in this process."""

    def __init__(
        self,
        source: str | Callable[..., Any],
        observations: ObservationLayout,
        actions: ActionLayout,
        host: Host,
    ) -> None:
        self._observations, self._actions, self._host = observations, actions, host
        self._runs_here = callable(source)
        runner = Host() if self._runs_here else host
        self._controller = runner.create(Controller, source, shapes(observations))
        self.has_memory, asked = self._controller.facts()
        self.uses_info, self.uses_mask = INFO in asked, bool(asked)
        self._needs_mask = bool(set(asked) - {INFO})

    def check_shape(self) -> None:
        zeros = np.zeros((1, self._observations.size), np.float32)
        answer = self._controller.probe(self._observations.unflatten(zeros)[0])
        if answer is not None:
            check_output(self._widened(answer[None]).shape[1:], self._actions)

    def __call__(self, flat: np.ndarray, context: Context) -> np.ndarray:
        raws = self._observations.unflatten(flat) if context.raw is None else context.raw.tolist()
        return self._to_actions(self._controller.act(*self._steps(raws, flat, context)))

    def _steps(self, observations: Any, flat: np.ndarray, context: Context) -> Steps:
        places = context.seed.tolist(), context.step.tolist(), seeds_from(context.draw)
        if not self.uses_mask:
            return Steps(observations, *places)
        masks = self._observations.masks(flat)
        if masks is None and self._needs_mask:
            raise InputError(
                f'the teacher takes an action mask, but the environment has neither info["{MASK}"] '
                "nor a method action_masks()"
            )
        infos = self._infos(context, masks) if self.uses_info else None
        return Steps(observations, *places, infos, masks)

    def _infos(self, context: Context, masks: np.ndarray | None) -> list[Any]:
        """Where a step's `info` has not been kept, its mask is all that is left of it."""
        kept = context.info
        if kept is not None and kept[0] is not None:
            return self._host.call(Host.values, kept.tolist()) if self._runs_here else kept.tolist()
        if masks is None:
            raise RunError("the teacher asks for info, which was not kept for these steps")
        return [{MASK: mask} for mask in masks.astype(np.int8)]

    def _to_actions(self, answers: Any) -> np.ndarray:
        if not isinstance(answers, np.ndarray):
            return np.concatenate([self._to_actions(answer[None]) for answer in answers])
        answers = self._widened(answers)
        check_output(answers.shape[1:], self._actions)
        return to_actions(answers.reshape(len(answers), -1), self._actions)

    def _widened(self, answers: np.ndarray) -> np.ndarray:
        """A bare 0 is the all-zero action of several levers, as a flat index or as each one's."""
        is_zero = answers.ndim == 1 and self._actions.categorical and not answers.any()
        return np.zeros((len(answers), *self._actions.shape)) if is_zero else answers


class BatchPolicy(FunctionPolicy):
    """For a batched environment: a function that takes a whole batch is called once a step.

    The first call tells which kind it is. One that takes both must answer alike both ways.
    """

    _takes_batches: bool | None = None

    def __call__(self, flat: np.ndarray, context: Context) -> np.ndarray:
        if self._takes_batches is None:
            is_single = self.has_memory or self.uses_info
            self._takes_batches = not is_single and self._probe(flat, context)
        return (
            self._together(flat, context)
            if self._takes_batches
            else super().__call__(flat, context)
        )

    def check_shape(self) -> None:
        """Only a real batch can show it."""

    def _together(self, flat: np.ndarray, context: Context) -> np.ndarray:
        first = self._steps(self._observations.batch_of(flat), flat, context)
        answer = self._controller.together(first)
        if answer.shape[:1] != (len(flat),):
            raise InputError(
                f"the teacher returned shape {answer.shape} for {len(flat)} observations"
            )
        return self._to_actions(answer)

    def _probe(self, flat: np.ndarray, context: Context) -> bool:
        """With a number of rows that no axis of an observation or an action has."""
        axes = {n for leaf in self._observations.leaves for n in leaf.shape}
        axes |= {*self._actions.shape, self._actions.count}
        rows = np.resize(
            np.arange(len(flat)), next(n for n in itertools.count(PROBED) if n not in axes)
        )
        try:
            together = self._together(flat[rows], context.take(rows))
        except InputError:
            return False
        try:
            return np.allclose(
                together, super().__call__(flat[rows], context.take(rows)), atol=1e-6
            )
        except InputError:
            return True
