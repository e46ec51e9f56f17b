"""Episodes of a random walk between two cliffs, whose risk is known exactly."""

import numpy as np

from verification.logic.parser import parse
from verification.statistical.traces import Traces
from wae_mdp.safety.failure import Failure
from wae_mdp.safety.monitoring.outcomes import Outcomes

EDGE, LIMIT, GUST = 4, 20, 0.35
NAMES = ["noise", "place", "storm", "hum"]


def walks(count, seed, prop='P<=0.1 [F "fell"]'):
    """Only a storm moves the walker. Returns the outcomes, and the values of `NAMES` [V, 4]."""
    rng = np.random.default_rng(seed)
    storm = rng.random((count, LIMIT + 1)) < GUST
    moves = storm * rng.choice([-1, 1], storm.shape)
    place = np.cumsum(moves, 1) - moves
    fell = abs(place) >= EDGE
    lengths = np.where(fell.any(1), fell.argmax(1), LIMIT)
    kept = np.arange(LIMIT + 1) <= lengths[:, None]
    noise = rng.normal(size=(2, kept.sum()))
    values = np.column_stack([noise[0], place[kept], storm[kept], noise[1]]).astype(np.float32)
    labels = np.column_stack([fell[kept], abs(place[kept]) == 2])
    traces = Traces(("fell", "far"), np.arange(count), lengths, fell.any(1), labels, np.zeros(0))
    return Outcomes(Failure.of(parse(prop, traces.label_names)), traces), values


def exact_risk(values, steps, deadline=LIMIT):
    calm = np.zeros((LIMIT + 1, 2 * EDGE + 1))  # by step and place, before the storm is drawn
    calm[:, [0, -1]] = 1
    stormy = calm.copy()
    for step in reversed(range(deadline)):
        later = (1 - GUST) * calm[step + 1] + GUST * stormy[step + 1]
        calm[step, 1:-1], stormy[step, 1:-1] = later[1:-1], (later[:-2] + later[2:]) / 2
    at = steps, values[:, 1].astype(int) + EDGE
    return np.where(values[:, 2], stormy[at], calm[at])
