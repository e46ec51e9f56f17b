"""How far a latent MDP's answers are from those of real episodes."""

import numpy as np
from scipy import sparse

from verification.models.latent import LatentMdp
from verification.statistical.quantities import DISCOUNT
from verification.statistical.traces import Traces
from wae_mdp.abstraction.encoded_episodes import EncodedEpisodes

NEGLIGIBLE_MASS = 1e-12
NEVER = np.iinfo(np.int32).max  # the step of an event that does not happen
_GOLDEN_RATIO = (5**0.5 - 1) / 2  # any run of its multiples, modulo 1, is evenly spread


def arrivals(mdp: LatentMdp) -> sparse.csr_array:
    """[S, S], the transpose of the policy's Markov chain, with the weights of no period."""
    size, actions = mdp.policy.shape
    weights = mdp.probabilities * mdp.policy.ravel()[mdp.rows]
    return sparse.csr_array((weights, (mdp.columns, mdp.rows // actions)), (size, size))


def occupancy(mdp: LatentMdp, discount: float = 1.0) -> np.ndarray:
    """[S] the expected discounted number of steps that an episode takes from each state."""
    return expected_counts(mdp, discount)[0]


def expected_counts(mdp: LatentMdp, discount: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
    """The occupancy [S], and how often an episode of the policy takes each transition [T]."""
    size, actions = mdp.policy.shape
    sources, chosen = mdp.rows // actions, mdp.policy.ravel()[mdp.rows]
    here, visits, taken = mdp.initial, np.zeros(size), np.zeros(len(sources))
    for step in range(mdp.horizon):
        if step == 0 or step in mdp.periods:
            probabilities = chosen * mdp.probabilities_at(step)
        visits += here
        taken += (moving := probabilities * here[sources])
        here = discount * np.bincount(mdp.columns, moving, size)
        if here.sum() < NEGLIGIBLE_MASS:
            break
    return visits * ~mdp.ended, taken


def value_gap(mdp: LatentMdp, sample: EncodedEpisodes) -> float:
    """In discounted return from the start, in the environment's units."""
    predicted = occupancy(mdp, DISCOUNT) @ (mdp.policy * mdp.rewards).sum(1)
    return abs(predicted - sample.episodes.returns(DISCOUNT).mean())


def simulate(mdp: LatentMdp, count: int, rng: np.random.Generator) -> Traces:
    """Episodes of the policy in the model, without rewards. Unknown rows end one as a timeout.

    They are sorted by their histories and share stratified draws (array-RQMC), so frequencies are
    much closer to the model's probabilities than those of independent episodes.
    """
    size, actions = mdp.policy.shape
    bounds = np.searchsorted(mdp.rows, np.arange(size + 1) * actions)
    chosen, spread = mdp.policy.ravel()[mdp.rows], np.arange(count) * _GOLDEN_RATIO
    can_leave = np.bincount(mdp.rows // actions, chosen, size) > 0
    initial, episodes = np.cumsum(mdp.initial), np.arange(count)
    states = np.searchsorted(initial, (episodes + rng.random()) / count * initial[-1])
    visits = [(episodes, states)]
    for step in range(mdp.horizon):
        running = np.flatnonzero(can_leave[states])
        if not len(running):
            break
        if step == 0 or step in mdp.periods:
            cumulative = np.append(0, np.cumsum(chosen * mdp.probabilities_at(step)))
        running = running[np.argsort(states[running], kind="stable")]
        episodes, states = episodes[running], states[running]
        first, end = bounds[states], bounds[states + 1]
        draws = (spread[: len(states)] + rng.random()) % 1
        drawn = cumulative[first] + draws * (cumulative[end] - cumulative[first])
        states = mdp.columns[np.minimum(np.searchsorted(cumulative, drawn, "right"), end) - 1]
        visits.append((episodes, states))
    sizes = np.bincount(np.concatenate([episodes for episodes, _ in visits]))
    paths, firsts = np.empty(sizes.sum(), np.int32), np.cumsum(sizes) - sizes
    for step, (episodes, states) in enumerate(visits):
        paths[firsts[episodes] + step] = states
    lasts, labels = paths[firsts + sizes - 1], mdp.labels.take(paths, 0)
    played = np.arange(count), sizes - 1, mdp.terminated[lasts], labels, np.zeros(0)
    return Traces(mdp.label_names, *played, truncated=mdp.truncated[lasts])


def events(traces: Traces) -> np.ndarray:
    """[2L + 2, V] what a deadline can be about: a label, its negation, or either early ending."""
    endings = np.zeros((2, len(traces.labels)), bool)
    endings[:, traces.firsts + traces.lengths] = traces.terminated, traces.truncated
    labels = np.ascontiguousarray(traces.labels.T)
    return np.vstack([labels, ~labels, endings])


def hitting_times(traces: Traces) -> np.ndarray:
    """[2L + 2, E] the step at which each event first happens in each episode, or `NEVER`."""
    firsts, times = traces.firsts, []
    for happens in events(traces):
        begins = happens & ~np.roll(happens, 1)
        begins[firsts] = happens[firsts]
        places = np.append(np.flatnonzero(begins), len(happens))
        step = places[np.searchsorted(places, firsts)] - firsts
        times.append(np.where(step <= traces.lengths, step, NEVER))
    return np.array(times)


def deadline_errors(times: np.ndarray, other_times: np.ndarray) -> np.ndarray:
    """For each event, the largest difference over k in the share that have it by step k."""
    errors = []
    for one, other in zip(np.sort(times), np.sort(other_times), strict=True):
        steps = np.union1d(one, other)
        shares = [np.searchsorted(x, steps, "right") / len(x) for x in (one, other)]
        errors.append(abs(shares[0] - shares[1]).max())
    return np.array(errors)
