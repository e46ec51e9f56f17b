"""What the commands are given: a run, a model alone or a model file, and properties."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from verification.logic.parser import Property, parse, read_properties
from verification.logic.syntax import property_tree
from verification.mdp import Mdp
from verification.models.latent import LatentMdp, load_latent
from verification.models.product import require_safe_or_co_safe
from verification.statistical.evidence import Evidence, knows
from verification.statistical.terms import read_certificate
from wae_support.errors import InputError
from wae_support.quiet import import_quietly

CERTIFICATE = "certificate.json"
_PARTS_OF_A_RUN = (CERTIFICATE, "policy", "episodes", "run.flags")
_ENTRIES_OF_A_RUN = {
    *_PARTS_OF_A_RUN,
    *("model", "teacher_model", "teacher", "labels", "logs", "monitor", "shield"),
    *("report.html", "training.json", "checkpoint.npz", "contents.json", "states.npz"),
}


@dataclasses.dataclass(frozen=True)
class ModelInput:
    properties: list[Property]
    alone: LatentMdp | Mdp | None = None  # a model file, or a model without its run
    evidence: Evidence | None = None  # a run
    deployed: str | None = None

    def model_of(self, prop: Property | None = None) -> LatentMdp | Mdp:
        """Of a run, that of the deployed policy; min and max need the latent policy's choices."""
        if self.alone is not None:
            return self.alone
        evidence = self.evidence
        assert evidence is not None
        if not evidence.models:
            raise InputError(f"{evidence.run} is not distilled, so it has no model")
        model = evidence.models[
            "latent" if prop and prop.optimum else evidence.followed(self.deployed)
        ]
        if prop and not knows(model, prop):
            raise InputError(
                f"{prop.text}: the model lacks a label that was added to the run later"
            )
        return model


def load_input(
    name: str, texts: Sequence[str], property_files: Sequence[str] = (), deployed: str | None = None
) -> ModelInput:
    """With no property given, a run's are those of its certificate."""
    path = _existing(name)
    run = path if any((path / name).exists() for name in _PARTS_OF_A_RUN) else None
    if run and not (run / CERTIFICATE).exists():
        raise InputError(
            f"{run / CERTIFICATE}: missing, so the run is unfinished; "
            f"--model={run / 'model'} checks its model alone"
        )
    if deployed and not run:
        raise InputError("--deployed needs a run folder with its episodes")
    given = [("", text) for text in texts]
    for file in property_files:
        given += [(f"{file}: ", text) for text in read_properties(Path(file))]
    if run and not given:
        claims = read_certificate(run).get("claims")
        given = [(f"{run / CERTIFICATE}: ", text) for text in _claimed(claims, run)]
    _read_each(given, property_tree)  # a syntax error is reported before the model is read
    if run:
        evidence = Evidence.of(run)
        properties = _read_each(given, lambda text: parse(text, evidence.label_names))
        import_quietly("tensorflow")  # for its models
        return ModelInput(properties, evidence=evidence, deployed=deployed)
    model = load_model(name)
    return ModelInput(_read_each(given, lambda text: parse_for(model, text)), model)


def load_model(name: str) -> LatentMdp | Mdp:
    """From a run folder, a model's folder, or a file in Storm's DRN format."""
    if (path := _existing(name)).is_dir():
        import_quietly("tensorflow")
        return load_latent(path)
    from verification.io.drn import read_drn

    return read_drn(path)


def check_output(path: Path, inputs: Iterable[str], overwrite: bool) -> None:
    """Refuses an input, a part of a run or SavedModel, and anything but a new name or a file.

    A file that exists is refused too, unless `overwrite`.
    """
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InputError(f"{path}: not a new name or a file, in a folder that exists")
    if path.exists() and any(Path(name).exists() and path.samefile(name) for name in inputs):
        raise InputError(f"{path}: this is an input; write somewhere else")
    for place in (path.parent.resolve() / path.name, path.resolve()):  # a link, and its target
        for entry in (place, *place.parents):
            if entry.name.lower() in _ENTRIES_OF_A_RUN and _holds_run(entry.parent):
                raise InputError(f"{path}: a part of the run {entry.parent}; write somewhere else")
            if (entry / "saved_model.pb").exists():
                raise InputError(f"{path}: inside a SavedModel; write somewhere else")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists; --overwrite replaces it")


def _holds_run(folder: Path) -> bool:
    """Whether a run has begun here. A user's own folder may well hold a policy/."""
    return (folder / CERTIFICATE).exists() or (folder / "run.flags").exists()


def _existing(name: str) -> Path:
    if not name:
        raise InputError("--model is needed: a run folder or a DRN file")
    if not Path(name).exists():
        raise InputError(f"{name}: no such file or folder")
    return Path(name)


def parse_for(model: LatentMdp | Mdp, text: str) -> Property:
    """`parse`, with this model's labels and reward models."""
    if isinstance(model, LatentMdp):
        return parse(text, model.label_names)
    prop = parse(text, tuple(model.labels), reward_names=tuple(model.rewards), built_in=())
    require_safe_or_co_safe(prop)
    return prop


def _read_each(given: list[tuple[str, str]], read: Callable[[str], Any]) -> list:
    """Each text comes with its origin, which an error names."""
    results = []
    for origin, text in given:
        try:
            results.append(read(text.strip()))
        except InputError as error:
            raise InputError(f"{origin}{error}") from error
    return results


def _claimed(claims: Any, run: Path) -> list[str]:
    try:
        return [claim["property"] + "" for claim in claims]
    except (KeyError, TypeError) as error:
        raise InputError(f"{run / CERTIFICATE}: damaged: its claims name no properties") from error
