"""The explicit latent MDP of a run, as its SavedModel holds it."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from verification.models.endings import Endings
from wae_support.errors import InputError
from wae_support.files import atomic

FORMAT_VERSION = 2
ADDED_IN_FORMAT_2 = ("periods", "weights", "histories", "truncated")
RESERVED_LABELS = ("reset", "terminated", "timeout")
BUILT_IN_LABELS = (*RESERVED_LABELS, "truncated")  # a run's own label of that name hides the last
REWARD_MODELS = ("reward", "steps")
MAX_HORIZON = 1_000_000
SUM_TOLERANCE = 1e-6
MAX_WEIGHT = 1e30


@dataclasses.dataclass(frozen=True, eq=False)
class LatentMdp(Endings):
    """S states, A latent actions, L labels and T transitions. Never change an array in place.

    A row, and `initial`, may sum to less than 1: the rest is unknown, and widens every answer.

    The probabilities may depend on the step, which falls in one of K periods. In period k, a row
    that the policy can take has probabilities in proportion to P(s' | s, a) × weights[k, s'].
    """

    states: np.ndarray  # int64 [S], what `encode` gives
    label_names: tuple[str, ...]  # [L], without the built-in ones
    labels: np.ndarray  # bool [S, L]
    terminated: np.ndarray  # bool [S]: a final observation, which has no rows
    initial: np.ndarray  # float64 [S]
    horizon: int
    policy: np.ndarray  # float64 [S, A]
    rewards: np.ndarray  # float64 [S, A]
    known: np.ndarray  # bool [S, A]: false where the data never showed the action
    rows: np.ndarray  # int64 [T], state * A + action, sorted
    columns: np.ndarray  # int64 [T]
    probabilities: np.ndarray  # float64 [T]
    reward_range: np.ndarray  # float64 [2], the lowest and highest reward of a step
    # int64 [K], the first step of each, rising from 0. K is 0 in a time-homogeneous model.
    periods: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    weights: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros((0, 0), np.float32))
    # int64 [S], or empty. Bit i says that label i has changed since step 0, in the labels that the
    # model remembers. It tells apart states that `encode` does not; the checker never reads it.
    histories: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, np.int64))
    # bool [S], by default false: the environment truncated the episode there, before the horizon.
    # Such a state has no rows either.
    truncated: np.ndarray = dataclasses.field(default_factory=lambda: np.zeros(0, bool))

    def probabilities_at(self, step: int) -> np.ndarray:
        """float64 [T], of the transitions from this step to the next. Each row keeps its sum."""
        if not len(self.periods):
            return self.probabilities
        weights = self.weights[np.searchsorted(self.periods, step, "right") - 1]
        weighted = self.probabilities * np.where(self._on_policy, weights[self.columns], 1)
        sums = np.bincount(self.rows, weighted, self.policy.size)
        return weighted * (self._row_sums / np.where(sums > 0, sums, 1))[self.rows]

    def from_step(self, step: int) -> LatentMdp:
        """The model of the rest of an episode, whose step 0 is this step."""
        first = max(int(np.searchsorted(self.periods, step, "right")) - 1, 0)
        periods, weights = np.maximum(self.periods[first:] - step, 0), self.weights[first:]
        horizon = self.horizon - step
        return dataclasses.replace(self, horizon=horizon, periods=periods, weights=weights)

    def homogeneous(self) -> LatentMdp:
        """The model that has `probabilities` at every step, and no histories."""
        none = self.periods[:0]
        return dataclasses.replace(self, periods=none, weights=self.weights[:0, :0], histories=none)

    @functools.cached_property
    def _on_policy(self) -> np.ndarray:
        return self.policy.ravel()[self.rows] > 0

    @functools.cached_property
    def _row_sums(self) -> np.ndarray:
        return np.bincount(self.rows, self.probabilities, self.policy.size)


def ending_labels(
    observed: dict[str, np.ndarray], terminated: np.ndarray, truncated: np.ndarray | bool
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """All labels, each bool [N], of N final observations, and of the reset states after them."""
    never = np.zeros(len(terminated), bool)
    final = observed | {"reset": never, "terminated": terminated}
    final["timeout"] = ~(terminated | truncated)
    final.setdefault("truncated", never | truncated)
    return final, final | {"reset": ~never}


def load_latent(run: Path) -> LatentMdp:
    """Reads the model of a run folder. `run` may also be the model's own folder."""
    import tensorflow as tf

    folder = run if (run / "saved_model.pb").is_file() else run / "model"
    if not (folder / "saved_model.pb").is_file():
        raise InputError(f"{folder / 'saved_model.pb'}: missing, so {run} holds no model")
    try:
        saved = tf.saved_model.load(str(folder))
        tables = {name: value.numpy() for name, value in saved.signatures["tables"]().items()}
        version = int(tables["format_version"])
    except Exception as error:  # the loader raises a dozen unrelated types on a damaged file
        cause = f"{type(error).__name__}: {error}".splitlines()[0][:200]
        raise InputError(f"{folder}: damaged, or not a latent model ({cause})") from error
    if not 1 <= version <= FORMAT_VERSION:
        raise InputError(
            f"{folder}: format version {version}, but this wae-mdp reads 1 to {FORMAT_VERSION}"
        )
    added = ADDED_IN_FORMAT_2 if version == 1 else ()
    try:
        names = [field.name for field in dataclasses.fields(LatentMdp) if field.name not in added]
        given = {name: tables[name] for name in names}
        given["label_names"] = tuple(name.decode() for name in given["label_names"])
        given["horizon"] = int(given["horizon"])
        model = LatentMdp(**given)
        validate(model)
    except KeyError as error:
        raise InputError(f"{folder}: damaged: the table {error} is missing") from error
    except (InputError, ValueError, TypeError) as error:
        raise InputError(f"{folder}: damaged: {error}") from error
    return model


def table_variables(tables: dict[str, np.ndarray]) -> dict[str, Any]:
    import tensorflow as tf

    return {
        name: tf.Variable(
            table, dtype=tf.string if table.dtype == object else None, trainable=False
        )
        for name, table in tables.items()
    }


def save_tables(
    path: Path,
    model: LatentMdp,
    signatures: dict[str, Any] | None = None,
    variables: Sequence[Any] = (),
) -> None:
    """Writes the SavedModel that `load_latent` reads, with any other signatures and variables."""
    import tensorflow as tf

    converted = {
        "label_names": np.array(model.label_names, object),
        "horizon": np.array(model.horizon, np.int64),
        "format_version": np.array(FORMAT_VERSION, np.int64),
    }
    given = {field.name: getattr(model, field.name) for field in dataclasses.fields(model)}
    tables, root = table_variables(given | converted), tf.Module()
    root.weights = [*tables.values(), *variables]
    read = tf.function(lambda: tf.nest.map_structure(tf.identity, tables), autograph=False)
    signatures = (signatures or {}) | {"tables": read.get_concrete_function()}
    with atomic(path) as scratch:
        options = tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        tf.saved_model.save(root, str(scratch), signatures, options)


def validate(model: LatentMdp) -> None:
    """Refuses tables that describe no MDP."""
    count, actions = model.policy.shape
    shapes = {
        ("states", "terminated", "truncated", "initial"): (count,),
        ("labels",): (count, len(model.label_names)),
        ("rewards", "known"): (count, actions),
        ("columns", "probabilities"): (len(model.rows),),
        ("reward_range",): (2,),
        ("histories",): (count if len(model.histories) else 0,),
        ("periods",): (len(model.weights),),
        ("weights",): (len(model.periods), count if len(model.periods) else 0),
    }
    for names, shape in shapes.items():
        for name in names:
            _require(np.shape(getattr(model, name)) == shape, f"{name} must have the shape {shape}")
    _require(0 <= model.horizon <= MAX_HORIZON, f"the horizon must be from 0 to {MAX_HORIZON:,}")
    rising = not model.periods[:1].any() and np.all(np.diff(model.periods) > 0)
    _require(rising, "periods must rise from 0")
    bounded = np.all((model.weights >= 1 / MAX_WEIGHT) & (model.weights <= MAX_WEIGHT))
    _require(bounded, f"weights must be from {1 / MAX_WEIGHT:g} to {MAX_WEIGHT:g}")
    _require(not set(model.label_names) & set(RESERVED_LABELS), "a label has a built-in name")
    _require(not np.any(model.terminated & model.truncated), "a state has two endings")
    for name, end in (("rows", count * actions), ("columns", count)):
        indices = getattr(model, name)
        _require(np.all((indices >= 0) & (indices < end)), f"an index of {name} is out of range")
    for name in ("probabilities", "initial", "policy"):
        _require(np.all(getattr(model, name) >= 0), f"an entry of {name} is negative or NaN")
    sums = np.bincount(model.rows, model.probabilities)
    _require(np.all(sums <= 1 + SUM_TOLERANCE), "a row of probabilities sums to more than 1")
    _require(model.initial.sum() <= 1 + SUM_TOLERANCE, "initial sums to more than 1")
    sums = model.policy[~model.ended].sum(1)
    _require(np.all(abs(sums - 1) <= 10 * SUM_TOLERANCE), "a row of policy does not sum to 1")
    rewards = model.rewards[model.known & ~model.ended[:, None]]
    _require(np.isfinite([*model.reward_range, rewards.sum()]).all(), "a reward is not finite")
    _require(model.reward_range[0] <= model.reward_range[1], "reward_range is the wrong way round")


def _require(condition: bool | np.bool_, cause: str) -> None:
    if not condition:
        raise InputError(cause)
