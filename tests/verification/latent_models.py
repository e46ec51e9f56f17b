"""Small latent models, and the value of a property on them by a listing of every episode."""

import dataclasses

import numpy as np

from verification.mdp import Mdp
from verification.models.latent import LatentMdp

NAMES = ("a", "b")
PAD = 12


def first(steps, discount):
    return next((discount**t for t in steps), 0.0)


def until(w, stay, goal, low=0, high=PAD - 2):
    return (t for t in range(low, high + 1) if goal(t) and all(map(stay, range(t))))


# Each formula again, as a function of the word w: one set of labels a step.
FORMULAS = {
    'F "a"': lambda w, g: first((t for t in range(PAD) if "a" in w[t]), g),
    'F<=2 "a" & !"b"': lambda w, g: first((t for t in range(3) if w[t] & {"a", "b"} == {"a"}), g),
    'F<=3 "timeout"': lambda w, g: first((t for t in range(4) if "timeout" in w[t]), g),
    'F<=3 "reset"': lambda w, g: first((t for t in range(4) if "reset" in w[t]), g),
    'F>=7 "b"': lambda w, g: g**7 * ("b" in w[7]),
    'G "a"': lambda w, g: 1 - first((t for t in range(PAD) if "a" not in w[t]), g),
    'G[1,2] "b"': lambda w, g: 1 - first((t for t in (1, 2) if "b" not in w[t]), g),
    'X "terminated"': lambda w, g: g * ("terminated" in w[1]),
    'F<=3 "truncated"': lambda w, g: first((t for t in range(4) if "truncated" in w[t]), g),
    '"a"': lambda w, g: float("a" in w[0]),
    '!"a" U "reset"': lambda w, g: first(
        until(w, lambda t: "a" not in w[t], lambda t: "reset" in w[t]), g
    ),
    '"a" U[2,6] "b"': lambda w, g: first(
        until(w, lambda t: "a" in w[t], lambda t: "b" in w[t], 2, 6), g
    ),
    '"a" W "b"': lambda w, g: (
        1 - first(until(w, lambda t: "b" not in w[t], lambda t: not w[t] & {"a", "b"}), g)
    ),
    'F ("a" & X "reset")': lambda w, g: first(
        (t for t in range(PAD - 1) if "a" in w[t] and "reset" in w[t + 1]), g
    ),
    'F<=2 ("a" & X "timeout")': lambda w, g: first(
        (t for t in range(3) if "a" in w[t] and "timeout" in w[t + 1]), g
    ),
    'F<=1 ("a" & X "b")': lambda w, g: first(
        (t for t in range(2) if "a" in w[t] and "b" in w[t + 1]), g
    ),
    '"b" U ("a" <=> X "a")': lambda w, g: first(
        until(w, lambda t: "b" in w[t], lambda t: ("a" in w[t]) == ("a" in w[t + 1])), g
    ),
    'G ("a" => X "b")': lambda w, g: (
        1 - first((t for t in range(PAD - 1) if "a" in w[t] and "b" not in w[t + 1]), g)
    ),
}
SUMS = {
    "C": lambda w, r: sum(r),
    "C<=2": lambda w, r: sum(r[:2]),
    "Cdiscount=0.9": lambda w, r: sum(x * 0.9**t for t, x in enumerate(r)),
    'F "reset"': lambda w, r: sum(r),
    'F "terminated" | "timeout"': lambda w, r: np.inf if "truncated" in w[-1] else sum(r),
    'F "a" | "timeout"': lambda w, r: next(
        (sum(r[:t]) for t in range(PAD) if w[t] & {"a", "timeout"}), np.inf
    ),
}


def random_model(seed, count=4, actions=2, horizon=3):
    rng = np.random.default_rng(seed)
    terminated = np.arange(count) == count - 1
    table = rng.random((count, actions, count)) * (rng.random((count, actions, count)) < 0.5)
    table[..., rng.integers(count)] += table.sum(2) == 0
    table = (table / table.sum(2, keepdims=True) * ~terminated[:, None, None]).reshape(-1, count)
    rows, columns = table.nonzero()
    return LatentMdp(
        states=np.arange(count) * 3,
        label_names=NAMES,
        labels=rng.random((count, 2)) < 0.5,
        terminated=terminated & (seed % 2 == 0),
        truncated=terminated & (seed % 2 == 1),
        initial=np.append(rng.dirichlet(np.ones(2)), np.zeros(count - 2)),
        horizon=horizon,
        policy=rng.dirichlet(np.ones(actions), count),
        rewards=rng.uniform(-1, seed % 2, (count, actions)),
        known=np.repeat(~terminated[:, None], actions, 1),
        rows=rows,
        columns=columns,
        probabilities=table[rows, columns],
        reward_range=np.array([-1.0, seed % 2]),
    )


def with_periods(model, seed):
    """Steps 0 and 1 on differ. In state 0 the policy takes only action 0."""
    weights = np.random.default_rng(seed).lognormal(0, 2, (2, len(model.states)))
    policy = np.vstack([np.eye(model.policy.shape[1])[0], model.policy[1:]])
    return dataclasses.replace(model, policy=policy, periods=np.array([0, 1]), weights=weights)


def successors(model, state, action, step=0):
    here = model.rows == state * model.policy.shape[1] + action
    columns, chances = model.columns[here], model.probabilities[here]
    if len(model.periods) and model.policy[state, action]:
        chances = chances * model.weights[model.periods <= step][-1][columns]
        chances /= chances.sum()
    return zip(columns, chances, strict=True)


def word(model, states):
    steps = [{n for n, held in zip(NAMES, model.labels[s], strict=True) if held} for s in states]
    early = "terminated" if model.terminated[states[-1]] else "truncated"
    steps[-1].add(early if model.ended[states[-1]] else "timeout")
    return steps + [steps[-1] | {"reset"}] * PAD


def expectation(model, episode_value, choose):
    """Over every history, so that min and max may depend on all of it."""

    def value(states, rewards):
        state = states[-1]
        if model.ended[state] or len(rewards) == model.horizon:
            return episode_value(states, rewards)
        options = [
            sum(
                p * value([*states, to], [*rewards, r])
                for to, p in successors(model, state, a, len(rewards))
            )
            for a, r in enumerate(model.rewards[state])
        ]
        return choose(options, state, len(rewards))

    return sum(p * value([s], []) for s, p in enumerate(model.initial) if p)


def chooser(model, optimum):
    if optimum:
        return lambda options, state, step: {"min": min, "max": max}[optimum](options)
    return lambda options, state, step: sum(
        p * x for p, x in zip(model.policy[state], options, strict=True) if p
    )


def cases(model, discount):
    for text, truth in FORMULAS.items():
        yield "P", text, lambda s, r, truth=truth: truth(word(model, s), discount)
    for text, truth in SUMS.items():
        yield "R", text, lambda s, r, truth=truth: truth(word(model, s), r)


def looping(horizon, stay=1.0):
    one = np.ones((1, 1))
    return LatentMdp(
        np.array([0]), ("goal",), one < 0, np.array([False]), np.ones(1), horizon, one, -one,
        one > 0, np.array([0]), np.array([0]), np.array([stay]), np.array([-2.0, -1.0]),
    )  # fmt: skip


def random_file_model(seed, count=8):
    """Two choices a state, and two absorbing states, so that few values are 0 or 1."""
    rng = np.random.default_rng(seed)
    table = np.zeros((count, 2, count))
    for state, choice in np.ndindex(count - 2, 2):
        table[state, choice, rng.choice(count, 3, replace=False)] = rng.dirichlet(np.ones(3) * 3)
    table[-2, :, -2] = table[-1, :, -1] = 1
    held = np.vstack([rng.random((count - 2, 2)) < 0.5, np.eye(2)])
    initial = np.arange(count) == 0
    labels = dict(zip(NAMES, held.T, strict=True)) | {"init": initial}
    costs = {"cost": rng.random(2 * count) * (np.arange(2 * count) < 2 * count - 4)}
    return Mdp(np.arange(count + 1) * 2, table.reshape(-1, count), initial, labels, costs)
