"""Finds the action among a model's outputs, and makes it one that the environment takes."""

import re

import numpy as np

from policies.formats.model import Arrays
from policies.formats.model_inputs import same_numbers
from policies.spaces.actions import ActionLayout
from wae_support.errors import InputError

# Names that tell the action among outputs of its shape, in order of preference
_ACTION_NAMES = (r"deterministic_\w*actions?", r"\w+_actions?", "means?|mu|loc|logits")


def to_actions(outputs: np.ndarray, actions: ActionLayout) -> np.ndarray:
    """[B, W] actions, or scores of Discrete ones -> B actions that the environment takes."""
    if np.isnan(outputs).any():
        raise InputError("the teacher returned NaN")
    if not actions.discrete:
        outputs = outputs.reshape(-1, *actions.shape)
        for wrong in outputs[outputs != np.round(outputs)] if actions.whole else ():
            raise InputError(f"the teacher returned {wrong:g}; the environment takes integers")
        clipped = np.clip(outputs.astype(float), actions.low, actions.high)
        if actions.categorical and (outside := np.argwhere(clipped != outputs)).size:
            span = f"{actions.low} to {actions.high}"
            raise InputError(
                f"the teacher chose action {outputs[outside[0, 0]]}; the environment has {span}"
            )
        if not np.isfinite(clipped).all():
            raise InputError("the teacher returned an infinite action")
        return clipped.astype(actions.dtype)
    if outputs.shape[1] > 1:
        return outputs.argmax(axis=1)
    for wrong in outputs[
        (outputs < 0) | (outputs >= actions.count) | (outputs != np.round(outputs))
    ]:
        raise InputError(
            f"the teacher chose action {wrong:g}; the environment has 0 to {actions.count - 1}"
        )
    return outputs[:, 0].astype(actions.dtype)


def check_output(shape: tuple[int, ...], actions: ActionLayout) -> None:
    if not _output_fits(shape, actions):
        raise _wrong_outputs(str(shape), actions)


def decoded(outputs: np.ndarray, actions: ActionLayout, unit_actions: bool) -> np.ndarray:
    """The parameters of a distribution stand for its mode."""
    if outputs.shape[1] == _parameter_count(actions) and actions.categorical:
        ends = np.cumsum(actions.high - actions.low + 1)[:-1]
        chosen = [scores.argmax(1) for scores in np.split(outputs, ends, 1)]
        return np.stack(chosen, 1) + actions.low.ravel()
    if outputs.shape[1] == _parameter_count(actions):
        outputs = np.split(outputs, 2, 1)[0]
    if unit_actions and not actions.categorical:
        low, high = (bound.ravel().astype(float) for bound in (actions.low, actions.high))
        if np.isfinite(high - low).all():
            return low + (outputs + 1) / 2 * (high - low)
    return outputs


def _output_fits(shape: tuple[int, ...], actions: ActionLayout) -> bool:
    scores = actions.discrete and same_numbers(shape, (actions.count,))
    return scores or same_numbers(shape, actions.shape)


def _parameter_count(actions: ActionLayout) -> int:
    """Of scores for each entry's values, or of a Gaussian's means and then its log deviations."""
    if actions.discrete or (actions.whole and not actions.categorical):
        return 0
    return int(np.sum(actions.high - actions.low + 1) if actions.whole else 2 * actions.low.size)


def choose_output(outputs: Arrays, actions: ActionLayout) -> str:
    """`outputs` are those of one observation."""
    named = {n: a for n, a in outputs.items() if n in ("action", "actions")} or outputs
    fitting = {n: a for n, a in named.items() if _output_fits(a.shape, actions)}
    count = _parameter_count(actions)
    parameters = {n: a for n, a in named.items() if a.size == count and a.dtype.kind == "f"}
    if actions.discrete:  # one float beside actions or scores is a critic's value
        integers = {n: a for n, a in fitting.items() if a.dtype.kind != "f" and a.size == 1}
        fitting = integers or {n: a for n, a in fitting.items() if a.size > 1} or fitting
    elif all(a.size == 1 for a in fitting.values()):  # which may be one too
        fitting |= parameters
    if not fitting:
        raise _wrong_outputs(", ".join(f"{n} {a.shape}" for n, a in outputs.items()), actions)
    by_name = ([n for n in fitting if re.fullmatch(usual, n)] for usual in _ACTION_NAMES)
    if len(names := next(filter(None, by_name), list(fitting))) > 1:
        raise InputError(
            f"any of the teacher's outputs {', '.join(names)} could be the action; "
            "name that one 'action'"
        )
    return names[0]


def _wrong_outputs(given: str, actions: ActionLayout) -> InputError:
    wanted = f"shape {actions.shape}"
    if actions.discrete:
        wanted = f"one of {actions.count} actions, or scores of shape ({actions.count},)"
    return InputError(f"the teacher returns shape {given}, but the environment takes {wanted}")
