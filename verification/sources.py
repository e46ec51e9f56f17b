"""What the commands are given: a run, a model alone or a model file, and properties."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import Any

from verification.evidence import read_certificate
from verification.latent import LatentMdp, load_latent
from verification.mdp import Mdp
from verification.properties import Property, parse, read_properties
from verification.syntax import tree_of
from wae_support.errors import InputError
from wae_support.quiet import import_quietly

CERTIFICATE = "certificate.json"
_PARTS_OF_A_RUN = (CERTIFICATE, "policy", "episodes", "run.flags")


@dataclasses.dataclass(frozen=True)
class Source:
    model: LatentMdp | Mdp
    properties: list[Property]
    run: Path | None  # None for a model file, or a model without its run


def load_source(path: Path, texts: tuple[str, ...], property_file: Path | None) -> Source:
    """With no property given, a run's are those of its certificate."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    run = path if any((path / name).exists() for name in _PARTS_OF_A_RUN) else None
    if run and not (run / CERTIFICATE).exists():
        raise InputError(
            f"{run / CERTIFICATE}: missing, so the run is unfinished; "
            f"--model={run / 'model'} checks its model alone"
        )
    given = [("", text) for text in texts]
    if property_file:
        given += [(f"{property_file}: ", text) for text in read_properties(property_file)]
    claims = read_certificate(run).get("claims") if run else None
    if run and not given:
        given = [(f"{run / CERTIFICATE}: ", text) for text in _claimed(claims, run)]
    _read_each(given, tree_of)  # a slip of syntax need not wait for the model
    model = load_model(path)
    return Source(model, _read_each(given, lambda text: parse_for(model, text)), run)


def load_model(path: Path) -> LatentMdp | Mdp:
    """From a run folder, a model's folder, or a file in Storm's DRN format."""
    if path.is_dir():
        import_quietly("tensorflow")
        return load_latent(path)
    from verification.drn import read_drn

    return read_drn(path)


def parse_for(model: LatentMdp | Mdp, text: str) -> Property:
    """`parse`, with this model's labels and reward models."""
    if isinstance(model, LatentMdp):
        return parse(text, model.label_names)
    return parse(text, tuple(model.labels), reward_names=tuple(model.rewards), built_in=())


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
