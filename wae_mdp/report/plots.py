"""Axes, plots and colours. Coordinates lie between 0 and 1, and the templates draw them in SVG."""

import colorsys
import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

COLOURS = {"model": "#7b7f87", "latent policy": "#1765c1", "teacher": "#b8620a"}
FAILING, TYPICAL, UNSEEN = "#cc0f1a", "#5b7fa666", "#ffffff"
ANY_NUMBER, PROBABILITY, NOT_NEGATIVE = (-math.inf, math.inf), (0.0, 1.0), (0.0, math.inf)
MARGIN = 0.04  # of an axis, at each end


@dataclasses.dataclass(frozen=True)
class Axis:
    name: str
    low: float
    high: float
    possible: tuple[float, float]  # no tick lies outside
    is_integer: bool

    @staticmethod
    def around(name: str, values: Any, possible: tuple[float, float] = ANY_NUMBER) -> Axis:
        finite = np.ravel(values).astype(float)
        finite = finite[np.isfinite(finite)] if np.isfinite(finite).any() else np.zeros(1)
        margin = MARGIN * (np.ptp(finite) or abs(finite[0]) or 1)
        is_integer = bool(np.ptp(finite) > 1 and np.all(finite % 1 == 0))
        return Axis(name, finite.min() - margin, finite.max() + margin, possible, is_integer)

    def __call__(self, values: Any) -> Any:
        shares = (np.asarray(values, float) - self.low) / (self.high - self.low)
        return np.clip(shares, 0, 1).round(4)

    def ticks(self) -> list[tuple[float, str]]:
        rough = max((self.high - self.low) / 6, self.is_integer)
        unit = 10.0 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        low, high = max(self.low, self.possible[0]), min(self.high, self.possible[1] + step / 1e6)
        marks = step * np.arange(math.ceil(low / step), math.floor(high / step) + 1)
        return [(self(mark), f"{mark + 0:.6g}") for mark in marks]


@dataclasses.dataclass
class Plot:
    x: Axis
    y: Axis
    lines: list[tuple[list, str, bool]] = dataclasses.field(default_factory=list)
    dots: list[tuple[float, float, float, str]] = dataclasses.field(default_factory=list)

    def line(self, xs: Any, ys: Any, colour: str, dashed: bool = False) -> Plot:
        self.lines.append((list(zip(self.x(xs), self.y(ys), strict=True)), colour, dashed))
        return self

    def scatter(self, xs: Any, ys: Any, radius: float, colours: Sequence[str]) -> Plot:
        self.dots += [
            (x, y, radius, c) for x, y, c in zip(self.x(xs), self.y(ys), colours, strict=True)
        ]
        return self


def hue(number: int) -> str:
    """From cyan to violet, since red and green would read as bad and good."""
    shade = 0.5 + 0.32 * ((0.3 + number * 0.381966) % 1)
    return _hex(colorsys.hls_to_rgb(shade, (0.66, 0.8, 0.52)[number % 3], 0.6))


def heat(risk: float) -> str:
    """From grey at 0 to red at 1, by the square root."""
    if math.isnan(risk):
        return UNSEEN
    share = math.sqrt(max(risk, 0))
    stops = np.array([[0.85, 0.87, 0.9], [0.98, 0.72, 0.3], [0.85, 0.1, 0.12]])
    return _hex([np.interp(share, [0, 0.5, 1], channel) for channel in stops.T])


def _hex(rgb: Any) -> str:
    return "#" + "".join(f"{round(255 * part):02x}" for part in rgb)
