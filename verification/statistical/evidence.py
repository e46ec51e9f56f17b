"""What a run's held-out episodes say about the real environment."""

import dataclasses
import functools
import math
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from verification import monitor
from verification.logic.formulas import Property, RewardFormula
from verification.models.latent import BUILT_IN_LABELS, LatentMdp, load_latent
from verification.statistical.intervals import Interval, Sampling
from verification.statistical.terms import MODELS, POLICIES, Terms, latent_hash, read_certificate
from verification.statistical.traces import Traces, read_traces, shard_path
from wae_support.errors import InputError
from wae_support.files import digest

Reader = Callable[[Traces], np.ndarray]  # one number an episode
ASYMPTOTIC = "asymptotic"


def knows(model: LatentMdp, prop: Property) -> bool:
    """A model lacks the labels that were added to its run later."""
    return set(prop.labels) <= {*model.label_names, *BUILT_IN_LABELS}


def summed(traces: Traces, properties: Sequence[Property]) -> Traces:
    """Without each step's reward, which takes most of the room, but with these properties' sums."""
    sums = {_sum_name(p): monitor.evaluate(p, traces) for p in properties if p.reads_rewards}
    measures = traces.measures | sums | {"return": traces.returns()}
    return dataclasses.replace(traces, rewards=np.zeros(0), measures=measures)


def episode_values(
    prop: Property, discount: float, unset: Collection[str], traces: Traces
) -> np.ndarray:
    """NaN where the rewards were not kept. `unset` are the labels that lack a value at step 0."""
    if prop.reads_rewards and not len(traces.rewards):
        return traces.measures.get(_sum_name(prop), np.full(len(traces.seeds), np.nan))
    values = monitor.evaluate(prop, traces, discount=discount)
    for name in sorted(set(unset) & set(prop.labels)):
        _refuse_if_decided_at_start(prop, name, traces, values if discount == 1 else None)
    return values


def _refuse_if_decided_at_start(
    prop: Property, name: str, traces: Traces, values: np.ndarray | None
) -> None:
    """The answer must not change if the label has at step 0 the first value that it really gets."""
    firsts, column = traces.firsts, traces.label_names.index(name)
    if np.array_equal(traces.labels[firsts, column], traces.labels[firsts + 1, column]):
        return
    labels = traces.labels.copy()
    labels[firsts, column] = labels[firsts + 1, column]
    values = monitor.evaluate(prop, traces) if values is None else values
    differs = values != monitor.evaluate(prop, dataclasses.replace(traces, labels=labels))
    if np.any(differs if prop.kind == "P" else differs & (values == 0)):
        raise InputError(
            f'{prop.text} depends on "{name}" at step 0, where no step has given it a value yet; '
            'give it a default, as in info.get("cost", 0), or start at step 1, as in G>=1'
        )


def _sum_name(prop: Property) -> str:
    path = prop.path
    assert isinstance(path, RewardFormula)
    return f"sum/{path.discount}/{path.steps}/{path.goal}"


class Evidence:
    """Reads the episodes a file at a time, and keeps only one number an episode for each reader.

    `facts` are the certificate's entries beside its results.
    """

    def __init__(self, run: Path, terms: Terms, facts: dict[str, Any]) -> None:
        self.run, self.terms, self.facts = run, terms, facts
        self._read: dict[tuple[str, Hashable], np.ndarray] = {}

    @staticmethod
    def of(run: Path) -> Evidence:
        facts = read_certificate(run)
        try:
            evidence = Evidence(run, Terms(**facts["terms"]), facts)
            hashes = evidence.terms.hashes
            own = "latent" not in hashes or hashes["latent"] == latent_hash(run)
            if (folder := MODELS["teacher"]) in hashes and hashes[folder] != digest(run / folder):
                raise InputError(f"{run / folder} is damaged or was replaced")
            evidence.notes()
        except FileNotFoundError as error:
            raise InputError(f"{error.filename}: missing") from error
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"{run / 'certificate.json'}: damaged: {error}") from error
        if not own:
            raise InputError(
                f"{run / 'policy'} or {run / 'model'} is damaged or was replaced: "
                "the episodes belong to another policy"
            )
        return evidence

    @property
    def label_names(self) -> tuple[str, ...]:
        return tuple(self.facts["labels"])

    @property
    def policies(self) -> list[str]:
        """A run that is not distilled has the teacher alone."""
        return [policy for policy in POLICIES if policy in self.terms.hashes]

    @functools.cached_property
    def models(self) -> dict[str, LatentMdp]:
        """Of the policies that have one."""
        hashes, keys = self.terms.hashes, {"latent": "latent", "teacher": MODELS["teacher"]}
        return {p: load_latent(self.run / MODELS[p]) for p in POLICIES if keys[p] in hashes}

    def followed(self, deployed: str | None = None) -> str:
        """The policy whose model gives witnesses, exports and the report's figures."""
        alone = (deployed or self.terms.deployed) == "teacher"
        return "teacher" if alone and MODELS["teacher"] in self.terms.hashes else "latent"

    def notes(self) -> list[str]:
        """What a reader of any answer must know about the run."""
        faults = self.facts["independence"]["overridden"]
        assumed = [f"Independence is assumed, although {fault}." for fault in faults]
        return assumed + list(self.facts["notes"])

    def owner(self, policy: str) -> str:
        """What marks a policy's files of episodes. A scheduler follows from the latent model."""
        return self.terms.hashes.get(policy) or f"{self.terms.hashes['latent']}/{policy}"

    def shards(self, policy: str, first: int = 0) -> Iterator[tuple[int, Traces]]:
        """Each file from episode `first` on, with the number of its first episode."""
        while (path := shard_path(self.run, policy, first)).exists():
            yield first, (traces := read_traces(path, self.owner(policy)))
            first += len(traces.seeds)
        if first < self.facts.get("episodes", {}).get(policy, 0):
            raise InputError(f"{path}: missing")

    def read(self, policy: str, readers: Mapping[Hashable, Reader]) -> list[np.ndarray]:
        """Each reader's numbers for all episodes so far. A key must always name the same reader."""
        parts = {key: [self._read.get((policy, key), np.zeros(0))] for key in readers}
        for first, traces in self.shards(policy, min(len(part[0]) for part in parts.values())):
            for key, reader in readers.items():
                if first >= len(parts[key][0]):
                    parts[key].append(reader(traces))
        self._read |= {(policy, key): np.concatenate(part) for key, part in parts.items()}
        return [self._read[policy, key] for key in readers]

    def seeds(self, policy: str) -> np.ndarray:
        return self.read(policy, {"seeds": lambda traces: traces.seeds})[0].astype(np.int64)

    def values(self, policy: str, asked: Sequence[Property], discount: float) -> list[np.ndarray]:
        """For each property, its value on each episode; NaN where that was not kept."""
        readers: dict[Hashable, Reader] = {"seeds": lambda traces: traces.seeds}
        readers["return"], unset = Traces.returns, self.facts["unset_at_start"]
        for prop in asked:
            readers[prop.path, discount] = functools.partial(episode_values, prop, discount, unset)
        self.read(policy, readers)
        return [self._read[policy, (prop.path, discount)] for prop in asked]

    def interval(
        self, prop: Property, values: np.ndarray, sampling: Sampling, discount: float
    ) -> tuple[Interval, str]:
        """An interval for the property's real value, and the name of its method."""
        if prop.kind == "P" and discount == 1:
            return sampling.probability(values), "exact binomial"
        if np.isinf(values).any():
            return Interval(math.inf, math.inf), "an episode missed the target"
        if bounds := self.terms.ranges.of(prop, self.terms.horizon):
            return sampling.mean(values, bounds), "betting"
        found = sampling.mean(values, None)
        assert isinstance(prop.path, RewardFormula)
        return found if prop.path.ends_with_episode else found._replace(upper=math.inf), ASYMPTOTIC
