"""Confidence intervals for the mean of independent episodes.

Each `*_interval` is for a sample whose size was fixed in advance. Each `*_sequence` holds at
every size at once, so sampling may stop whenever it likes. `alpha` is the chance of a miss.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

MAX_STAKE = 0.9  # of a capital process, on one episode
STAKES = MAX_STAKE * np.linspace(0, 1, 21)[1:] ** 2  # of `mixture_bound`, each with an equal share
SHORTEST_STREAK = 30  # that still counts once it is broken; a shorter one adds only misses
ALIKE = 1e-12  # a relative spread that rounding alone can cause


class Interval(NamedTuple):
    lower: float
    upper: float


def binomial_interval(hits: int, count: int, alpha: float) -> Interval:
    """Clopper and Pearson's exact interval."""
    return Interval(
        special.betaincinv(hits, count - hits + 1, alpha / 2) if hits else 0.0,
        special.betaincinv(hits + 1, count - hits, 1 - alpha / 2) if hits < count else 1.0,
    )


def binomial_sequence(hits: int, count: int, alpha: float) -> Interval:
    """Robbins's: the p whose likelihood is at least α times its mean under Jeffreys's prior."""

    def lower(hits: int) -> float:
        mixture = special.betaln(hits + 0.5, count - hits + 0.5) - special.betaln(0.5, 0.5)

        def rejected(p: float) -> bool:
            likelihood = special.xlogy(hits, p) + special.xlog1py(count - hits, -p)
            return likelihood < mixture + math.log(alpha)

        return _last(rejected, hits / count)

    return Interval(lower(hits), 1 - lower(count - hits))


def paired_sequence(up: int, down: int, count: int, alpha: float) -> Interval:
    """For the difference of two probabilities, of whose `count` pairs so many differ each way.

    It is q (2s − 1), where q is the chance that a pair differs and s that it then goes up.
    """
    differs = binomial_sequence(up + down, count, alpha / 2)
    rises = binomial_sequence(up, up + down, alpha / 2) if up + down else Interval(0, 1)
    corners = np.outer(differs, 2 * np.array(rises) - 1)
    return Interval(corners.min(), corners.max())


def bounded_interval(
    values: np.ndarray, low: float, high: float, alpha: float, anytime: bool = False
) -> Interval:
    """Waudby-Smith and Ramdas's betting interval, which narrows with the variance.

    `high` may be infinite; the upper end is then infinite too. `anytime` makes it a sequence.
    """
    if low == high:
        return Interval(low, high)
    scale = high - low if math.isfinite(high) else 1.0

    def beyond(distances: np.ndarray) -> float:
        return scale * _betting_bound(np.maximum(distances / scale, 0), alpha / 2, anytime)

    upper = high - beyond(high - values) if math.isfinite(high) else high
    lower = low + beyond(values - low)
    return Interval(min(lower, upper), max(lower, upper))


def _betting_bound(x: np.ndarray, alpha: float, anytime: bool) -> float:
    """A lower bound on the mean of x ≥ 0: reject a mean once its capital process reaches 1/α."""
    t = np.arange(1, len(x) + 1)
    means = (0.5 + np.cumsum(x)) / (t + 1)
    variances = np.r_[0.25, (0.25 + np.cumsum((x - means) ** 2))[:-1] / t[1:]]  # of the past alone
    bets = np.sqrt(2 * math.log(1 / alpha) / variances / (t * np.log1p(t) if anytime else len(x)))

    def rejected(mean: float) -> bool:
        capital = np.cumsum(np.log1p(np.minimum(bets, MAX_STAKE / mean) * (x - mean)))
        return capital.max() >= math.log(1 / alpha)

    return _last(rejected, float(x.mean()), halvings=30)


def mixture_bound(values: np.ndarray, alpha: float) -> float:
    """A lower bound on the mean of values ≥ 0 of any scale, from a mixture of constant bets.

    The capital is read at the end alone, so the order of the values plays no part.
    """

    def rejected(mean: float) -> bool:
        capitals = np.log1p(np.outer(STAKES, values / mean - 1)).sum(1)
        return special.logsumexp(capitals) >= math.log(len(STAKES) / alpha)

    return _last(rejected, float(values.mean()))


def _last(rejected: Callable[[float], bool], limit: float, halvings: int = 60) -> float:
    """The largest number in [0, limit] found to be rejected, all below it being rejected too."""
    good, bad = 0.0, limit
    for _ in range(halvings if limit > 0 else 0):
        middle = (good + bad) / 2
        good, bad = (middle, bad) if rejected(middle) else (good, middle)
    return good


def asymptotic_interval(values: np.ndarray, alpha: float) -> Interval:
    """Student's. It holds only in the limit, and can miss a rare large value."""
    quantile = special.stdtrit(len(values) - 1, 1 - alpha / 2)
    return _around(values, quantile / math.sqrt(len(values)), alpha)


def asymptotic_sequence(values: np.ndarray, alpha: float, planned: int) -> Interval:
    """Robbins's normal mixture with the sample's variance, tightest near 10 × `planned`."""
    count, spread = len(values), len(values) / planned + 1
    return _around(values, math.sqrt(planned * spread * math.log(spread / alpha**2)) / count, alpha)


def _around(values: np.ndarray, deviations: float, alpha: float) -> Interval:
    """Values that are all alike may hide a share of ln(2/α)/n that differ by their own size."""
    hidden = math.log(2 / alpha) / len(values) * (abs(values).max() or 1.0)
    radius = deviations * values.std(ddof=1)
    radius = radius if radius > ALIKE * abs(values.mean()) else hidden
    return Interval(values.mean() - radius, values.mean() + radius)


def streak_bound(streak: int, alpha: float) -> float:
    """An upper bound on p, at every size at once, if the first `streak` episodes had no hit."""
    return -math.expm1(math.log(alpha) / streak) if streak else 1.0


class Shares(NamedTuple):
    """How the chance of a miss is divided for a probability."""

    planned: float  # Clopper and Pearson's interval at the planned size
    sequence: float  # Robbins's, at every size
    streak: float  # the bound that holds while no episode has differed from the first


EVEN = Shares(0.5, 0.5, 0.0)
FOR_THRESHOLDS = Shares(0.15, 0.3, 0.55)  # a claim on safety is mostly decided with no failure seen


class Sampling(NamedTuple):
    """Intervals that hold at every size. They are narrowest for their size at `planned`."""

    alpha: float
    planned: int
    shares: Shares = EVEN

    def probability(self, hits: np.ndarray) -> Interval:
        shares = self.shares
        found = binomial_sequence(int(hits.sum()), len(hits), self.alpha * shares.sequence)
        if len(hits) >= self.planned:
            first = int(hits[: self.planned].sum())
            found = _both(
                binomial_interval(first, self.planned, self.alpha * shares.planned), found
            )
        streak = int(np.append(hits != hits[0], True).argmax())
        if not shares.streak or streak < min(len(hits), SHORTEST_STREAK):
            return found
        # Each side of ½ is tested by one of the two bounds alone, so they use the same share.
        bound = max(streak_bound(streak, self.alpha * shares.streak), np.mean(hits != hits[0]))
        if hits[0]:
            return _both(Interval(1 - bound, 1), found) if found.lower >= 0.5 else found
        return _both(Interval(0, bound), found) if found.upper <= 0.5 else found

    def streak_needed(self, bound: float) -> int:
        """Episodes without a hit that show a probability to be below `bound`, if it is small."""
        return 1 + math.floor(math.log(self.alpha * self.shares.streak) / math.log1p(-bound))

    def mean(self, values: np.ndarray, bounds: tuple[float, float] | None) -> Interval:
        """Asymptotic where no `bounds` of a value are known."""
        head, alpha = values[: self.planned], self.alpha / 2
        if not bounds:
            # Not intersected: the first episodes may have missed a rare value that later ones show.
            if len(values) == self.planned:
                return asymptotic_interval(values, alpha)
            return asymptotic_sequence(values, alpha, self.planned)
        if len(values) == self.planned:
            return bounded_interval(head, *bounds, alpha)
        later = bounded_interval(values, *bounds, alpha, anytime=True)
        return (
            later
            if len(head) < self.planned
            else _both(bounded_interval(head, *bounds, alpha), later)
        )

    def per_step(
        self, sums: np.ndarray, lengths: np.ndarray, horizon: int, most: float | None
    ) -> Interval:
        """E sum / E length, the long-run mean of something between 0 and `most` in a step."""
        half = self._replace(alpha=self.alpha / 2)
        total = half.mean(sums, None if most is None else (0, most * horizon))
        length = half.mean(lengths, (1, horizon))
        upper = min(total.upper / length.lower, math.inf if most is None else most)
        return Interval(max(total.lower, 0) / length.upper, upper)


def _both(first: Interval, later: Interval) -> Interval:
    joint = Interval(max(first.lower, later.lower), min(first.upper, later.upper))
    return joint if joint.lower <= joint.upper else later
