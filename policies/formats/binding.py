"""Makes a model a policy: feeds its inputs, carries its state, and reads its action."""

import contextlib
import re
from collections.abc import Callable

import numpy as np

from policies.formats import recurrence
from policies.formats.memory import Memory
from policies.formats.model import Arrays, Input, Model
from policies.formats.model_inputs import bind_inputs, leaves_by_path
from policies.formats.model_outputs import choose_output, decoded, to_actions
from policies.spaces.actions import ActionLayout
from policies.spaces.observations import ObservationLayout
from policies.spaces.policy import Context, Policy
from wae_support.errors import InputError, RunError, describe

PROBED = 37  # rows of a trial batch
# Inputs that are known by name, as functions of each episode's step
_SIGNALS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "episode_starts?|is_first": lambda steps: steps == 0,
    "(.*/)?step_type": lambda steps: steps > 0,  # TF-Agents' FIRST is 0, and MID is 1
    "seq_lens": np.ones_like,
}
_MASK = "(.*/)?action_masks?"


def as_policy(model: Model, observations: ObservationLayout, actions: ActionLayout) -> Policy:
    if bind_inputs(model.inputs, model.ordered, observations)[0] and not model.states:
        return ModelPolicy(model, model.inputs, observations, actions)
    unknown = [i for i in model.inputs if not (_signal(i) or re.fullmatch(_MASK, i.name))]
    policies, errors = [], []
    for reading, observed in recurrence.readings(model, unknown, observations):
        try:
            policies.append(ModelPolicy(reading, observed, observations, actions))
        except InputError as error:
            errors.append(error)
    if policies:
        return min(policies, key=lambda policy: policy.batch is not None)
    taken = ", ".join(f"{wanted.name} {wanted.shape}" for wanted in model.inputs)
    misfit = f"the teacher takes {taken}, but an observation has shape {shapes(observations)}"
    if errors and not isinstance(errors[0], recurrence.NoStateError):
        raise errors[0]
    raise InputError(f"{misfit}; {errors[0]}" if errors else misfit)


class ModelPolicy:
    """Of the model's inputs, `observed` take the observation. `batch` is None where any fits."""

    def __init__(
        self,
        model: Model,
        observed: list[Input],
        observations: ObservationLayout,
        actions: ActionLayout,
    ) -> None:
        self._model, self._observations, self._actions = model, observations, actions
        self._feeds, self.batch = bind_inputs(observed, model.ordered, observations)
        others = [wanted for wanted in model.inputs if wanted not in observed]
        self._masks = [wanted for wanted in others if re.fullmatch(_MASK, wanted.name)]
        self._signals = {wanted: signal for wanted in others if (signal := _signal(wanted))}
        carried = [i for i in others if i not in self._masks and i not in self._signals]
        self._states, self.batch = recurrence.lay_out(model, carried, self.batch)
        self._memories = [Memory(state.initial) for state in self._states]
        self.uses_mask, self.has_memory = bool(self._masks), bool(self._states)
        self._find_outputs()

    def __call__(self, flat: np.ndarray, context: Context) -> np.ndarray:
        model = self._model
        masks = required_masks(self._observations, flat) if self.uses_mask else None
        states = [memory.recall(context.seed, context.step) for memory in self._memories]
        size, parts = 1 if model.seed else self.batch or len(flat), []
        for start in range(0, len(flat), size):
            if model.seed:
                model.seed(seeds_from(context.draw[start : start + 1])[0])
            count = min(size, len(flat) - start)
            # A model with a fixed batch gets rows repeated to fill it.
            rows = start + np.arange(self.batch or count) % count
            outputs = self._run(flat, context.step, masks, states, rows)
            parts.append(outputs[self._output].reshape(len(rows), -1)[:count])
            for state, name, values in zip(self._states, self._next, states, strict=True):
                values[start : start + count] = state.rows(outputs[name])[:count]
        for memory, values in zip(self._memories, states, strict=True):
            memory.keep(context.seed, values)
        chosen = decoded(np.concatenate(parts), self._actions, model.unit_actions)
        return to_actions(chosen, self._actions)

    def _run(
        self,
        flat: np.ndarray,
        steps: np.ndarray,
        masks: np.ndarray | None,
        states: list[np.ndarray],
        rows: np.ndarray,
    ) -> Arrays:
        """The model's outputs on these rows. Without `masks`, every action is allowed."""
        seen = flat if np.array_equal(rows, np.arange(len(flat))) else flat[rows]
        feed = {name: feed(seen) for name, feed in self._feeds.items()}
        feed |= {s.name: s.fed(x[rows]) for s, x in zip(self._states, states, strict=True)}
        feed |= {i.name: _shaped(signal(steps[rows]), i) for i, signal in self._signals.items()}
        for wanted in self._masks:
            allowed = np.ones((len(rows), wanted.shape[-1] or self._actions.count))
            feed[wanted.name] = _shaped(allowed if masks is None else masks[rows], wanted)
        try:
            return self._model.run(feed)
        except InputError, RunError:
            raise
        except Exception as error:
            raise InputError(f"the teacher failed: {describe(error):.300}") from error

    def _find_outputs(self) -> None:
        """Runs the model on zeros, to see its outputs and whether it takes a batch."""
        zeros = np.zeros((1, self._observations.size), np.float32)
        initial = [state.initial[None] for state in self._states]

        def run(count: int) -> Arrays:
            return self._run(zeros, np.zeros(1, int), None, initial, np.zeros(count, int))

        alone = run(size := self.batch or 1)
        self._next = recurrence.next_outputs(self._model, self._states, alone, size)
        rows = {name: _first_row(x, size) for name, x in alone.items() if name not in self._next}
        self._output = choose_output(rows, self._actions)
        if self.batch or self._model.seed:
            return
        self.batch = 1  # unless it keeps the rows of a batch apart, whatever it declares
        with contextlib.suppress(InputError, ValueError):
            together = run(PROBED)
            states = [s.rows(together[n]) for s, n in zip(self._states, self._next, strict=True)]
            alike = all(len(x) == PROBED and np.allclose(x, x[0], atol=1e-5) for x in states)
            output, width = together[self._output], rows[self._output].size
            if alike and output.size / PROBED == width == _first_row(output, PROBED).size:
                self.batch = None


def required_masks(observations: ObservationLayout, flat: np.ndarray) -> np.ndarray:
    if (masks := observations.masks(flat)) is None:
        raise InputError(
            "the teacher needs an action mask, but the environment has neither "
            "info['action_mask'] nor a method action_masks()"
        )
    return masks


def seeds_from(draws: np.ndarray) -> list[int]:
    return (draws * 2**32).astype(np.int64).tolist()


def shapes(observations: ObservationLayout) -> str:
    paths = leaves_by_path(observations).items()
    return ", ".join(f"{path} {leaf.shape}".strip() for path, leaf in paths)


def _signal(wanted: Input) -> Callable[[np.ndarray], np.ndarray] | None:
    return next((f for name, f in _SIGNALS.items() if re.fullmatch(name, wanted.name)), None)


def _shaped(rows: np.ndarray, wanted: Input) -> np.ndarray:
    """[B] or [B, N] -> the input, which may have more axes of length 1, or no batch axis."""
    extra = len(wanted.shape) - rows.ndim
    shape = rows.shape[1:] if extra < 0 else (len(rows), *[1] * extra, *rows.shape[1:])
    return rows.reshape(shape).astype(wanted.dtype)


def _first_row(output: np.ndarray, size: int) -> np.ndarray:
    """Of a batch of that size. A time axis of length 1 may come first, or no batch axis."""
    if output.shape[:1] == (size,):
        return output[0]
    return output[0, 0] if output.shape[:2] == (1, size) else output
