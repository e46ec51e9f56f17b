"""Reads Storm's DRN format, a block of lines at a time."""

import bz2
import dataclasses
import gzip
import io
import lzma
import re
import warnings
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from verification.mdp import DEFAULT_REWARDS, MAX_REWARD, Mdp, offsets, rows_of
from verification.models.latent import SUM_TOLERANCE
from wae_support.errors import InputError

MAX_STATES = 50_000_000
MAX_TRANSITIONS = 200_000_000
MAX_LABEL_TABLE = 2_000_000_000  # labels times states
MAX_LINE = 1_000_000
BLOCK = 1 << 20  # characters

_STATE, _ACTION, _EDGE, _BLANK = range(4)
_REWARDS = r"[^\S\n]*(?:\[([^\]\n]*)\])?"
# A label is quoted, or a word. No word opens like rewards, an observation {3} or an exit rate !2.
_LABEL = r'"[^"\n]*"|(?![\[{]|![0-9.])(?:[^\s"/\x00-\x1f]|/(?!/))++'
_LABELS = rf"((?:[^\S\n]|{_LABEL})*+)"
_PATTERNS = {
    _STATE: rf"state[^\S\n]+([0-9]{{1,18}})(?=[\s\[]|//){_REWARDS}{_LABELS}",
    _ACTION: rf"action[^\S\n]+[^\s\[]+{_REWARDS}[^\S\n]*",
}
_EXAMPLES = {_STATE: "state 0 [reward] label", _ACTION: "action 0 [reward]", _EDGE: "3 : 0.5"}
_SECTIONS = ("type", "value_type", "parameters", "reward_models", "nr_states", "nr_choices")
_DECOMPRESSORS: dict[bytes, Any] = {b"\x1f\x8b": gzip.open, b"\xfd7": lzma.open, b"BZ": bz2.open}


class _LineError(Exception):
    """Holds a line number and a cause."""


@dataclasses.dataclass(frozen=True)
class _Header:
    is_chain: bool
    reward_names: tuple[str, ...]
    states: int
    choices: int | None
    lines: int
    opening: str  # the first lines of the body, which had to be read too


def read_drn(path: Path) -> Mdp:
    """A DTMC or an MDP, plain or compressed. A state's reward is added to its choices'."""
    try:
        with path.open("rb") as raw, _decoded(raw) as file:
            header = _header(file)
            return _model(header, *_body(file, header))
    except _LineError as error:
        raise InputError("{}:{}: {}".format(path, *error.args)) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; expected a model in DRN format") from error
    except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
        cause = getattr(error, "strerror", None) or f"damaged: {error}"
        raise InputError(f"{path}: {cause}") from error


def _decoded(raw: io.BufferedReader) -> TextIO:
    """Like Storm, this goes by a file's first bytes and not by its name."""
    decompress = _DECOMPRESSORS.get(raw.peek(2)[:2])
    return io.TextIOWrapper(decompress(raw) if decompress else raw, encoding="utf-8-sig")


def _header(file: TextIO) -> _Header:
    words: dict[str, list[str]] = {}
    lines: dict[str, int] = {}
    number, section, spaced = 0, None, ""
    while line := file.readline(MAX_LINE):
        number, text = number + 1, line.partition("//")[0].strip()
        if title := re.fullmatch(r"@(\w+)\s*:?(.*)", text):
            section, text = title[1].lower(), title[2]
            if section == "model" and text:
                raise _LineError(number, f"cannot read {text.strip()[:60]!r} after @model")
            if section == "model":
                break
            if section not in _SECTIONS or section in words:
                raise _LineError(number, f"the section @{section} is repeated, or not supported")
            words[section], lines[section] = [], number
        if text:
            if section is None:
                raise _LineError(
                    number, "expected @type: this is not a model in Storm's DRN format"
                )
            words[section] += text.split()
            lines[section] = number
            spaced = line if section == "reward_models" else spaced
    else:
        raise _LineError(max(number, 1), "the file ends before @model: it is empty or truncated")

    def value(section: str, pattern: str, wanted: str) -> str:
        text = " ".join(words.get(section, ()))
        if not re.fullmatch(pattern, text, re.IGNORECASE):
            found = f"@{section} {text[:60]} is not supported" if text else f"@{section} is missing"
            raise _LineError(lines.get(section, number), f"{found}; expected {wanted}")
        return text.lower()

    kind = value("type", "dtmc|mdp", "DTMC or MDP")
    value("value_type", "|double|rational|exact", "double or rational")
    value("parameters", "", "none")
    states = int(value("nr_states", "0*[1-9][0-9]{0,17}", "a positive whole number"))
    choices = value("nr_choices", "[0-9]{0,18}", "a whole number")
    if states > MAX_STATES:
        raise _LineError(lines["nr_states"], f"a model may have at most {MAX_STATES:,} states")
    names, opening = words.get("reward_models", []), file.read(BLOCK) + file.readline(MAX_LINE)
    # Storm ends each name with a space, so a reward model without a name is only a gap in the list.
    first = re.search(r"(?im)^[ \t]*state[ \t]+0[ \t]*\[([^\]\n]+)\]", opening)
    if first and first[1].count(",") == len(names):
        names.insert([*spaced.split(" "), ""].index(""), DEFAULT_REWARDS)
    if len(set(names)) < len(names):
        raise _LineError(lines["reward_models"], "two reward models have the same name")
    count = int(choices) if choices else None
    return _Header(kind == "dtmc", tuple(names), states, count, number, opening)


def _blocks(file: TextIO, first: int, opening: str) -> Iterator[tuple[int, np.ndarray]]:
    """Whole lines as uint8, each with its line end, and the number of the first."""
    while text := opening + file.read(BLOCK):
        rest, opening = file.readline(MAX_LINE), ""
        if len(rest) == MAX_LINE:
            raise _LineError(first + text.count("\n"), f"a line may have {MAX_LINE:,} characters")
        text = (text + rest).replace("\xa0", " ").removesuffix("\n") + "\n"
        yield first, np.frombuffer(text.encode(), np.uint8)
        first += text.count("\n")


def _body(file: TextIO, header: _Header) -> tuple[dict[str, np.ndarray], list[str]]:
    """Columns with one entry a line, or a line of one kind; and the distinct lists of labels."""
    blocks, label_lists, edges = [], dict[str, int](), 0
    for first, data in _blocks(file, header.lines + 1, header.opening):
        ends = np.flatnonzero(data == ord("\n")) + 1
        lengths = np.diff(ends, prepend=0)
        solid = np.flatnonzero((data != ord(" ")) & (data != ord("\t")))
        heads = solid[np.searchsorted(solid, ends - lengths)]
        letter = data[heads] | 0x20
        comment = (data[heads] == ord("/")) & (data.take(heads + 1, mode="clip") == ord("/"))
        tests = [letter == ord("s"), letter == ord("a"), comment | (heads == ends - 1)]
        kinds = np.select(tests, [_STATE, _ACTION, _BLANK], _EDGE).astype(np.int8)
        spread = np.repeat(kinds, lengths)
        state, action, edge = (
            (data[spread == kind].tobytes().decode(), first + np.flatnonzero(kinds == kind))
            for kind in (_STATE, _ACTION, _EDGE)
        )
        found, pairs = _matches(_STATE, *state), _edges(*edge)
        if (edges := edges + len(pairs)) > MAX_TRANSITIONS:
            raise _LineError(first, f"a model may have at most {MAX_TRANSITIONS:,} transitions")
        width = len(header.reward_names)
        label_list = [label_lists.setdefault(match[2], len(label_lists)) for match in found]
        blocks.append(
            {
                "kinds": kinds,
                "ids": np.array([int(match[0]) for match in found], np.int64),
                "label_list": np.array(label_list, np.int32),
                "state_rewards": _rewards([match[1] for match in found], state[1], width),
                "action_rewards": _rewards(_matches(_ACTION, *action), action[1], width),
                "columns": np.clip(pairs["column"], -1, MAX_STATES).astype(np.int32),
                "probabilities": pairs["probability"].copy(),
            }
        )
    if not blocks:
        raise _LineError(header.lines, "the file ends after @model: it is truncated")
    names = list(blocks[0])
    return {name: np.concatenate([b.pop(name) for b in blocks]) for name in names}, list(
        label_lists
    )


def _matches(kind: int, text: str, lines: np.ndarray) -> list:
    pattern = re.compile(rf"^[^\S\n]*(?i:{_PATTERNS[kind]})(?://.*)?$", re.MULTILINE)
    found = pattern.findall(text)
    if len(found) < len(lines):
        for number, line in zip(lines, text.split("\n"), strict=False):
            if not pattern.match(line):
                raise _unreadable(kind, number, line)
    return found


def _edges(text: str, lines: np.ndarray) -> np.ndarray:
    """numpy reads plain lines. Fractions, comments and errors are read a line at a time."""
    kind = np.dtype([("column", np.int64), ("probability", float)])
    try:
        with warnings.catch_warnings(action="error"):
            table = np.loadtxt(io.StringIO(text), kind, comments=None, delimiter=":", ndmin=1)
        if len(table) == len(lines):
            return table
    except ValueError, Warning:
        pass
    pairs = []
    for number, line in zip(lines, text.split("\n"), strict=False):
        match = re.fullmatch(r"\s*(-?[0-9]{1,18})\s*:(.*)", line.partition("//")[0])
        if not match or np.isnan(probability := _number(match[2])):
            raise _unreadable(_EDGE, number, line)
        pairs.append((int(match[1]), probability))
    return np.array(pairs, kind)


def _rewards(texts: list[str], lines: np.ndarray, width: int) -> np.ndarray:
    """[N, width], from what stood between the brackets; 0 without any."""
    distinct: dict[str, int] = {}
    which = [distinct.setdefault(text, len(distinct)) for text in texts]
    table = []
    for index, text in enumerate(distinct):
        row = [*map(_number, text.split(","))] if text.strip() else [0.0] * width
        if len(row) != width or not all(abs(reward) <= MAX_REWARD / 2 for reward in row):
            cause = f"expected {width} finite rewards, as in @reward_models, not [{text[:60]}]"
            raise _LineError(lines[which.index(index)], cause)
        table.append(row)
    return np.array(table, float).reshape(len(table), width)[np.array(which, int)]


def _number(text: str) -> float:
    """A decimal or a fraction; NaN for anything else."""
    top, slash, bottom = text.replace("_", "?").partition("/")  # Python would read 1_0 as 10
    try:
        return int(top) / int(bottom) if slash else float(top)
    except ValueError, ArithmeticError:
        return np.nan


def _unreadable(kind: int, number: int, line: str) -> _LineError:
    return _LineError(number, f"cannot read {line.strip()[:60]!r}; expected {_EXAMPLES[kind]!r}")


def _model(header: _Header, body: dict[str, np.ndarray], label_lists: list[str]) -> Mdp:
    kinds, ids = body["kinds"][body["kinds"] != _BLANK], body["ids"]
    last_line = header.lines + len(body["kinds"])

    def refuse(wrong: np.ndarray, kind: int | None, cause: str, shown: np.ndarray = ids) -> None:
        """At the first wrong line, of those of one kind or of all that are not blank."""
        if wrong.any():
            among = body["kinds"] != _BLANK if kind is None else body["kinds"] == kind
            line = header.lines + 1 + np.flatnonzero(among)[wrong.argmax()]
            raise _LineError(line, cause.format(shown[wrong.argmax()]) if "{" in cause else cause)

    expected = np.arange(len(ids))
    refuse(kinds[:1] != _STATE, None, "expected state 0")
    refuse(ids != expected, _STATE, "expected state {}: states are listed in order", expected)
    refuse(ids >= header.states, _STATE, f"@nr_states announces only {header.states} states")
    if len(ids) < header.states or kinds[-1] != _EDGE:
        cause = f"the file is truncated: it ends in state {len(ids) - 1} of {header.states}"
        raise _LineError(last_line, cause)
    refuse((kinds[:-1] == _STATE) & (kinds[1:] != _ACTION), None, "this state has no action")
    refuse((kinds[:-1] == _ACTION) & (kinds[1:] != _EDGE), None, "this action has no successor")
    marks = np.flatnonzero(kinds != _EDGE)
    is_action = kinds[marks] == _ACTION
    rows = offsets((np.diff(marks, append=len(kinds)) - 1)[is_action])
    starts = np.append(offsets(is_action)[:-1][~is_action], len(rows) - 1)
    refuse(header.is_chain & (np.diff(starts) > 1), _STATE, "a DTMC's state has only one action")

    columns, probabilities = body["columns"], body["probabilities"]
    outside = (columns < 0) | (columns >= header.states)
    refuse(outside, _EDGE, f"this successor is out of range: states run to {header.states - 1}")
    valid = (probabilities >= 0) & (probabilities <= 1 + SUM_TOLERANCE)
    refuse(~valid, _EDGE, "{} is not a probability", probabilities)
    sums = np.add.reduceat(probabilities, rows[:-1])
    cause = "this action's probabilities sum to {:.10g}, not 1"
    refuse(abs(sums - 1) > SUM_TOLERANCE * 0.999, _ACTION, cause, sums)
    if header.choices is not None and header.choices != len(sums):
        cause = f"@nr_choices announces {header.choices} choices, but the file has {len(sums)}"
        raise _LineError(last_line, cause + ": is it truncated?" * (len(sums) < header.choices))

    holders: dict[str, list[int]] = {"init": [], "deadlock": []}
    for index, text in enumerate(label_lists):
        for quoted, plain in re.findall(r'"([^"]*)"|([^\s"]+)', text):
            holders.setdefault(quoted or plain, []).append(index)
    if len(holders) * header.states > MAX_LABEL_TABLE:
        raise _LineError(header.lines, f"labels times states may be at most {MAX_LABEL_TABLE:,}")
    labels = {name: np.isin(body["label_list"], indices) for name, indices in holders.items()}
    if not labels["init"].any():
        raise _LineError(header.lines, 'no state has the label "init"')
    refuse(np.cumsum(labels["init"]) > 1, _STATE, "a second initial state is not supported")
    earned = np.repeat(body["state_rewards"], np.diff(starts), 0) + body["action_rewards"]
    rewards = dict(zip(header.reward_names, np.ascontiguousarray(earned.T), strict=True))
    return Mdp(
        starts,
        rows_of(probabilities, columns, rows, header.states),
        labels["init"],
        labels,
        rewards,
    )
