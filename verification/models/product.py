"""A model's product with a property, as stages of Bellman backups.

The solvers, the witnesses and the export all read it.
"""

import dataclasses
import itertools
from typing import Any

import numpy as np
from scipy import sparse

from verification.logic.automata import Automaton, discounted
from verification.logic.formulas import TRUE, UNIT_REWARDS, Formula, Property, RewardFormula
from verification.logic.progression import automaton_of
from verification.mdp import DEFAULT_REWARDS, Mdp, offsets, rows_of, segment_ids
from verification.models.episodic import BOUNDS, Episodic, episodic
from verification.models.latent import LatentMdp
from verification.models.memory import Memory
from wae_support.errors import InputError, unknown

MAX_PRODUCT = 100_000_000  # transitions, counted once for each stage
_FREE_GROWTH = 6  # a product that is at most so many times its model's size is never refused


@dataclasses.dataclass(frozen=True)
class Stage:
    """So many steps of v = opt(reward + discount * matrix v), except where v is `settled`."""

    steps: int
    matrix: sparse.csr_array  # [C, N]; in all the stages of a product, a row has as many entries
    settled: np.ndarray  # bool [N]
    values: np.ndarray  # [2, N], lower and upper, where settled


@dataclasses.dataclass(frozen=True)
class Product:
    """`stages`, in the order of time, end in `final` values, or else `forever` follows them.

    Its first states are the model's own, for a path that starts there at step 0.
    """

    mdp: Mdp  # the choices and the initial distribution; the stages say where the edges lead
    stages: tuple[Stage, ...]
    final: np.ndarray | None  # [2, N]
    forever: Stage | None
    reward: np.ndarray  # [2, C]
    discount: float
    maximise: bool  # before any negation
    is_probability: bool
    episodes: Episodic | None
    memory: Memory
    negated: bool = False  # the answer is 1 minus the value
    total: bool = False  # `forever` has neither a goal nor a discount; its rewards have one sign


def make_product(model: LatentMdp | Mdp, prop: Property, discount: float = 1.0) -> Product:
    episodes = episodic(model, prop.optimum is None) if isinstance(model, LatentMdp) else None
    mdp = model if isinstance(model, Mdp) else episodes.body  # type: ignore[union-attr]
    for name in prop.labels:
        if name not in mdp.labels:
            raise unknown("label", name, mdp.labels)
    maximise = optimum_of(mdp, prop) == "max"
    if isinstance(prop.path, RewardFormula):
        return _reward_product(mdp, episodes, prop.path, maximise)
    if episodes is None:
        require_safe_or_co_safe(prop)
    return _probability_product(mdp, episodes, prop.path, maximise, discount)


def require_safe_or_co_safe(prop: Property) -> None:
    """No finite automaton decides other formulas on the endless paths of a model file."""
    if isinstance(prop.path, Formula) and not (prop.path.is_safe or prop.path.is_co_safe):
        raise InputError(
            f"{prop.text}: neither a safety nor a co-safety formula, so only a run can be checked "
            "for it. On a model file, leave out a step bound either only on F and U, or only on "
            "G, W and R; a negation swaps the two groups"
        )


def optimum_of(mdp: Mdp, prop: Property) -> str:
    """As in PRISM, a threshold without min or max must hold under every scheduler."""
    if prop.optimum or mdp.is_chain:
        return prop.optimum or "max"
    if prop.threshold is None:
        raise InputError(
            f"{prop.text}: the model has choices; ask for {prop.kind}min or {prop.kind}max"
        )
    return "max" if "<" in prop.threshold.relation else "min"


def reward_model(mdp: Mdp, path: RewardFormula) -> tuple[str, np.ndarray]:
    """The name and the rewards [C] of the reward model that a property reads in a model file."""
    name = path.rewards
    if name == UNIT_REWARDS:
        return name, np.ones(mdp.starts[-1])
    if name is None and len(mdp.rewards) != 1 and DEFAULT_REWARDS not in mdp.rewards:
        names = ", ".join(f'R{{"{name}"}}' for name in mdp.rewards)
        raise InputError(f"name a reward model: {names}" if names else "the model has no rewards")
    if name is None:
        name = DEFAULT_REWARDS if DEFAULT_REWARDS in mdp.rewards else next(iter(mdp.rewards))
    if name not in mdp.rewards:
        raise unknown("reward model", name, mdp.rewards)
    return name, mdp.rewards[name]


def _reward_product(
    mdp: Mdp, episodes: Episodic | None, path: RewardFormula, maximise: bool
) -> Product:
    goal, zero = path.goal or ~TRUE, np.zeros((2, mdp.size))
    settled = goal.holds(mdp.labels, mdp.size).copy()
    steps, final, total = path.steps, zero.copy(), episodes is None and path.is_total
    if episodes is None:
        reward = np.broadcast_to(reward_model(mdp, path)[1], (2, mdp.starts[-1]))
        if total and reward.min() < 0 < reward.max():
            raise InputError(
                "with rewards of both signs, C may have no value; give it a bound or a discount: "
                "C<=k, Cdiscount=0.99"
            )
    else:
        reward = np.stack([mdp.rewards[f"{path.rewards or 'reward'}_{bound}"] for bound in BOUNDS])
        steps = episodes.horizon if steps is None else min(steps, episodes.horizon)
        if path.goal is not None:
            met = goal.holds(episodes.final, mdp.size) | goal.holds(episodes.after, mdp.size)
            final[:, ~met] = np.inf
            may_miss = episodes.has_unknown and not path.ends_with_episode
            final[:, episodes.unknown] = 0, np.inf if may_miss else 0
            settled[episodes.unknown] = False
    starts = _period_starts(episodes, steps or 1)
    stages = tuple(
        Stage(stop - start, _at_step(mdp.transitions, episodes, start), settled, zero)
        for start, stop in itertools.pairwise([*starts, steps or 0])
    )
    course: tuple[Any, Any, Any] = ((), None, stages[0]) if steps is None else (stages, final, None)
    memory = Memory.of(automaton_of(TRUE), np.zeros(mdp.size, np.uint8), np.zeros((1, 1)))
    return Product(
        mdp, *course, reward, path.discount, maximise, False, episodes, memory, total=total
    )


def _probability_product(
    model: Mdp, episodes: Episodic | None, path: Formula, maximise: bool, discount: float
) -> Product:
    """A state is settled where its labels make the automaton accept or reject."""
    automaton = automaton_of(path, discount)
    end = min(automaton.lookahead, episodes.horizon if episodes else np.inf)
    phases = [start for start in automaton.phases.tolist() if start < end]
    starts = sorted({*phases, *_period_starts(episodes, end)})
    accepted = discount**-automaton.delay  # acceptance comes that many steps after the goal
    kinds, letters, ending = _kinds(automaton, model, episodes, end, discount)
    successors = automaton.transitions[: len(phases), :-2][..., letters]
    memory = Memory.of(automaton, kinds, np.dstack([*successors, ending]))
    _check_size(model, memory, len(starts))
    cells: tuple = (memory.pairs[0], kinds[memory.pairs[1]]) if memory.size > 1 else (0, kinds)
    mdp, edges = model, None
    if len(cells[1]) > model.size:
        mdp, edges = _copied(model, memory.pairs[1], (successors >= automaton.size).all(0)[cells])
    is_unknown = memory.pairs[1] == episodes.unknown if episodes else np.zeros(mdp.size, bool)

    def bounds(values: np.ndarray) -> np.ndarray:
        if episodes is None:
            return np.broadcast_to(values, (2, len(values)))
        both = np.stack([values, values])
        both[:, is_unknown] = [[0], [accepted * episodes.has_unknown]]
        return both

    stages = []
    for start, stop in itertools.pairwise([*starts, end]):
        if start in phases:
            following = successors[automaton.phase(start)][cells]
            matrix = _redirected(mdp, memory, following)
            settled = (following >= automaton.size) | is_unknown
            values = bounds((following == automaton.accepting) * accepted)
        steps = 0 if stop == np.inf else int(stop - start)
        stages.append(Stage(steps, _at_step(matrix, episodes, int(start), edges), settled, values))
    final, forever = (None, stages.pop()) if end == np.inf else (bounds(ending[cells]), None)
    return Product(
        mdp,
        tuple(stages),
        final,
        forever,
        np.broadcast_to(0.0, (2, mdp.starts[-1])),
        discount,
        maximise != automaton.negated,
        True,
        episodes,
        memory,
        automaton.negated,
    )


def _period_starts(episodes: Episodic | None, end: float) -> list[int]:
    """The first steps, before `end`, of the periods in which the model's probabilities stay."""
    return [start for start in (episodes.periods.tolist() if episodes else [0]) if start < end]


def _at_step(
    matrix: sparse.csr_array, episodes: Episodic | None, step: int, edges: np.ndarray | None = None
) -> sparse.csr_array:
    """With the probabilities of that step. Its entries are the model's, or else these `edges`."""
    if episodes is None:
        return matrix
    data = episodes.probabilities_at(step)
    data = data if edges is None else np.append(data, 1)[edges]
    return rows_of(data, matrix.indices, matrix.indptr, matrix.shape[1])


def _kinds(
    automaton: Automaton, model: Mdp, episodes: Episodic | None, end: float, discount: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sorts the states by their letters, into K kinds.

    Gives each state's kind [S], each kind's letter [K], and the values [Q, K] at the step `end`.
    """
    kinds = automaton.letters(model.labels, model.size)
    letters = final = after = np.arange(automaton.transitions.shape[2])
    if episodes and end == episodes.horizon:
        at_end = (automaton.letters(x, model.size) for x in (episodes.final, episodes.after))
        shape = (len(letters),) * 3
        triples: np.ndarray = np.asarray(np.ravel_multi_index((kinds, *at_end), shape))
        distinct, kinds = np.unique(triples, return_inverse=True)
        letters, final, after = map(np.asarray, np.unravel_index(distinct, shape))
    if end == np.inf:
        return kinds, letters, np.zeros((automaton.size, len(letters)))
    # Before the horizon, `end` is where the automaton has decided, and `after` does not matter.
    goal = automaton.finish(np.arange(automaton.size)[:, None], int(end), final, after)
    return kinds, letters, discounted(goal - end, discount)


def _check_size(model: Mdp, memory: Memory, stages: int) -> None:
    size = model.transitions.nnz
    if memory.size > 1:
        size += int(np.diff(model.transitions.indptr[model.starts]) @ memory.added.astype(np.int64))
    size *= max(stages, 1)
    if size > max(MAX_PRODUCT, _FREE_GROWTH * model.transitions.nnz):
        raise InputError(
            f"the model's product with this formula has {size:,} transitions, and the limit is "
            f"{MAX_PRODUCT:,}; lower the step bounds of its nested operators"
        )


def _copied(model: Mdp, states: np.ndarray, always_settled: np.ndarray) -> tuple[Mdp, np.ndarray]:
    """The choices of `states` [N], whose edges still lead to the first copies.

    An added copy that is always settled needs none, and gets one choice with one edge. Also gives
    the model's edge that each edge copies; for that one edge, the number after the model's last.
    """
    idle = always_settled & (np.arange(len(states)) >= model.size)
    starts = offsets(np.where(idle, 1, np.diff(model.starts)[states]))
    first_rows = np.where(idle, model.starts[-1], model.starts[states])
    rows = np.arange(starts[-1]) + (first_rows - starts[:-1])[segment_ids(starts)]
    given = model.transitions
    bounds = np.append(given.indptr, given.nnz + 1)
    edge_starts = offsets(np.diff(bounds)[rows])
    edges = np.arange(edge_starts[-1]) + (bounds[rows] - edge_starts[:-1])[segment_ids(edge_starts)]
    data, columns = np.append(given.data, 1)[edges], np.append(given.indices, 0)[edges]
    matrix = rows_of(data, columns, edge_starts, len(states))
    return Mdp(starts, matrix, np.pad(model.initial, (0, len(states) - model.size))), edges


def _redirected(mdp: Mdp, memory: Memory, following: np.ndarray) -> sparse.csr_array:
    """Each state's edges, led to the copies for the memory state `following` [N] it."""
    matrix = mdp.transitions
    if mdp.size == len(memory.kinds):
        return matrix
    carried = np.repeat(following, np.diff(matrix.indptr[mdp.starts]))
    columns = memory.product_states(carried, matrix.indices)
    return rows_of(matrix.data, columns, matrix.indptr, mdp.size)
