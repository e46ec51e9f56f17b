"""The report's plots."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from verification.io.tables import MODEL_NAMES, format_interval, title
from verification.logic.parser import parse
from verification.statistical.claims import KEYS, VALUES
from wae_mdp.report import plots
from wae_mdp.report.plots import ANY_NUMBER, COLOURS, NOT_NEGATIVE, PROBABILITY, Axis, Plot
from wae_mdp.report.sample import Sample
from wae_mdp.safety.explanation.states import explained

SCATTERED, JITTER = 2500, 0.3  # dots in a plot; how far they spread around a whole number
POINTS = 250  # of one line
QUANTILES = (0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 0.99)  # between the bins of a prediction


def ruler(
    intervals: dict[str, dict],
    threshold: float | None = None,
    possible: tuple[float, float] = ANY_NUMBER,
) -> dict:
    """Named intervals over one axis."""
    spans = {name: [float(i["lower"]), float(i["upper"])] for name, i in intervals.items()}
    ends = [*np.ravel(list(spans.values())), *([] if threshold is None else [threshold])]
    axis = Axis.around("", ends, possible)
    bars = [
        (name, *axis(span), COLOURS.get(name, COLOURS["model"]), format_interval(intervals[name]))
        for name, span in spans.items()
    ]
    return {"axis": axis, "bars": bars, "threshold": None if threshold is None else axis(threshold)}


def claim_ruler(entry: dict, label_names: Sequence[str]) -> dict:
    prop, intervals = parse(entry["property"], label_names), {}
    for policy in reversed(KEYS):
        if part := entry[KEYS[policy]]:
            intervals[title(policy, part)] = part
        if entry[VALUES[policy]] and not (part and "attained_by" in part):
            intervals[MODEL_NAMES[policy]] = entry[VALUES[policy]]
    bound = prop.threshold.bound if prop.threshold else None
    return ruler(intervals, bound, PROBABILITY if prop.kind == "P" else ANY_NUMBER)


def learning_curves(training: dict) -> list[Plot]:
    points, found = [point for point in training["history"] if "return" in point], []
    steps, colour = [point["step"] for point in points], COLOURS["latent policy"]
    names = {"return": "return", "L_P": "L_P of the network", "L_R": "L_R of the network"}
    for key, name in names.items():
        values, is_return = [point[key] for point in points], key == "return"
        reference = training["teacher_return"] if is_return else 0
        y = Axis.around(name, [reference, *values], ANY_NUMBER if is_return else NOT_NEGATIVE)
        plot = Plot(Axis.around("training step", [0, *steps]), y)
        if is_return:
            plot.line([0, steps[-1]], [reference] * 2, COLOURS["teacher"], dashed=True)
        found.append(
            plot.line(steps, values, colour).scatter(steps, values, 2, [colour] * len(steps))
        )
    return found


def episodes(examples: Mapping[str, np.ndarray], threshold: float) -> list[Plot]:
    """The failing episode over typical ones: each plotted variable, and then the risk."""
    failing, *typical = np.split(examples["values"], np.cumsum(examples["sizes"])[:-1])
    span = max(len(failing), int(np.quantile(examples["sizes"], 0.75)))
    stride, found = -(-span // POINTS), []
    met = np.flatnonzero(failing[:, 0])[::stride]
    for column, name in [*enumerate(examples["names"].tolist(), 2), (1, "risk")]:
        lines = [episode[:span, column] for episode in [*typical, failing]]
        y = Axis.around(name, np.concatenate(lines))
        y = Axis.around(name, PROBABILITY) if column == 1 else y
        plot = Plot(Axis.around("step", [0, span - 1], NOT_NEGATIVE), y)
        for line in lines:
            at = np.unique(np.r_[0 : len(line) : stride, len(line) - 1])
            plot.line(at, line[at], plots.FAILING if line is lines[-1] else plots.TYPICAL)
        found.append(plot.scatter(met, failing[met, column], 2.8, [plots.FAILING] * len(met)))
    found[-1].line([0, span], [threshold] * 2, "#1c1f24", dashed=True)
    return found


def partition(sample: Sample, telling: Sequence[str]) -> dict[str, Plot]:
    """By state, over the columns that the states explain best; by risk, over the `telling` ones."""
    if not sample.observations.size:
        return {}
    _, state = np.unique(sample.index[sample.at], return_inverse=True)
    crowding = np.sqrt(np.bincount(state))[state]  # so that a resting state does not take every dot
    shown = np.argsort(np.random.default_rng(0).random(len(state)) * crowding)[:SCATTERED]
    values, found = sample.observations[shown], {}
    best = np.argsort(-explained(state, sample.observations)).tolist()
    axes = [column for column in best if len(np.unique(values[:, column])) > 2]
    if len(axes) > 1 and state.any():
        colours = [plots.hue(number) for number in state[shown]]
        found["latent state"] = _scatter(sample, values, sorted(axes[:2]), colours)
    if sample.risks is not None and axes:
        places = {name: place for place, name in enumerate(telling)}
        axes.sort(key=lambda column: places.get(sample.columns[column], len(places)))
        risks = np.nan_to_num(sample.risks[sample.at[shown]])
        colours = [plots.heat(risk) for risk in risks]
        found["risk"] = _scatter(sample, values, sorted(axes[:2]), colours, risks)
    return found


def _scatter(
    sample: Sample,
    values: np.ndarray,
    pair: list[int],
    colours: list[str],
    risks: np.ndarray | None = None,
) -> Plot:
    """With a single column, the other axis is the risk."""
    rng, axes, places = np.random.default_rng(0), [], []
    for column in pair:
        axis = Axis.around(sample.columns[column], values[:, column])
        spread = JITTER * axis.is_integer
        axes.append(dataclasses.replace(axis, low=axis.low - spread, high=axis.high + spread))
        places.append(values[:, column] + rng.uniform(-spread, spread, len(values)))
    xs, ys, *_ = *places, risks
    x, y, *_ = *axes, Axis.around("risk", PROBABILITY)
    return Plot(x, y).scatter(xs, ys, 1.8, colours)


def calibration(sample: Sample) -> list[Plot]:
    """The risk and the discounted return, against what followed."""
    predicted, observed = sample.returns()
    found = _reliability("discounted return", predicted, observed, np.arange(len(observed)))
    if sample.risks is None or not (outcomes := sample.outcomes):
        return found
    at = outcomes.is_open & ~np.isnan(sample.risks)
    episode = outcomes.episode[at]
    return (
        _reliability("risk", sample.risks[at], outcomes.failed[episode], episode, PROBABILITY)
        + found
    )


def _reliability(
    name: str,
    predicted: np.ndarray,
    observed: np.ndarray,
    episode: np.ndarray,
    possible: tuple[float, float] = ANY_NUMBER,
) -> list[Plot]:
    """Means over bins of the prediction, with two standard errors of whole episodes."""
    if not len(predicted):
        return []
    group = np.searchsorted(np.unique(np.quantile(predicted, QUANTILES)), predicted)
    groups = [group == g for g in np.unique(group)]
    xs, ys = (np.array([values[g].mean() for g in groups]) for values in (predicted, observed))
    sums = (np.bincount(episode[g], observed[g] - y) for g, y in zip(groups, ys, strict=True))
    errors = 2 * np.array([np.linalg.norm(own) for own in sums]) / np.sum(groups, 1)
    bars = np.clip([ys - errors, ys + errors], *possible)
    axis, colour = Axis.around(f"predicted {name}", [xs, *bars], possible), COLOURS["latent policy"]
    plot = Plot(axis, dataclasses.replace(axis, name=f"observed {name}"))
    plot.line([axis.low, axis.high], [axis.low, axis.high], COLOURS["model"], dashed=True)
    for x, bar in zip(xs, bars.T, strict=True):
        plot.line([x, x], bar, colour)
    return [plot.scatter(xs, ys, 3.5, [colour] * len(xs))]
