"""The Python interface. Keyword arguments are the commands' flags, without their dashes."""

import dataclasses
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import tensorflow as tf

from policies.loading import Teacher
from reinforcement_learning.labelling.labels import Definition
from verification.logic.parser import parse
from verification.models.latent import LatentMdp, load_latent
from verification.statistical import claims
from verification.statistical.evidence import Evidence
from verification.statistical.terms import read_certificate
from wae_mdp.certification.finished_run import FinishedRun
from wae_mdp.falsify import FalsifySettings, replay_command
from wae_mdp.latent.model import EncoderBuilder
from wae_mdp.pipeline import distillation, more_episodes, presets, shielding
from wae_mdp.pipeline.preparation import Extensions
from wae_mdp.pipeline.settings import RunSettings
from wae_mdp.safety.rare import falsification
from wae_mdp.safety.shielding.settings import ShieldSettings
from wae_mdp.training.objectives.base import ExtraLoss
from wae_support import command
from wae_support.progress import Reporter

# An id, or a function that makes a new instance; with vectorized=True, of so many lanes
Environment = str | Callable[..., Any]


@dataclasses.dataclass(frozen=True)
class Run:
    """A finished run folder."""

    path: Path
    certificate: dict[str, Any]

    @property
    def exit_status(self) -> int:
        """0, or 1 if a threshold property is violated, or 3 if one is undecided."""
        return claims.exit_status(self.certificate["claims"])

    def model(self) -> LatentMdp:
        return load_latent(self.path)

    def policy(self) -> Any:
        """The latent policy, as a TF-Agents SavedModel."""
        return tf.saved_model.load(str(self.path / "policy"))


def distil(
    env: Environment,
    save_dir: str | Path,
    *,
    teacher: Teacher | None = None,
    labels: Mapping[str, Definition] | None = None,
    properties: Sequence[str] = (),
    extra_loss: ExtraLoss | None = None,
    encoder: EncoderBuilder | None = None,
    quiet: bool = False,
    **flags: Any,
) -> Run:
    """Does what train.py does."""
    settings = presets.parse(_arguments(env, teacher, labels or {}, properties, flags))
    extensions = _extensions(teacher, labels or {}, extra_loss=extra_loss, encoder=encoder)
    run = Path(save_dir)
    return Run(run, distillation.distil(run, _made_by(settings, env), extensions, Reporter(quiet)))


def load(save_dir: str | Path) -> Run:
    """Refuses a folder that is unfinished, or whose policy or model is not the certified one."""
    Evidence.of(Path(save_dir))
    return Run(Path(save_dir), read_certificate(Path(save_dir)))


def check(
    run: Run, properties: str | Sequence[str], *, discount: float = 1.0, deployed: str | None = None
) -> list[dict[str, Any]]:
    """The entries that `verification.check --json` prints."""
    evidence, texts = (
        Evidence.of(run.path),
        [properties] if isinstance(properties, str) else properties,
    )
    parsed = [parse(text, evidence.label_names) for text in texts]
    return claims.answer(evidence, parsed, discount=discount, deployed=deployed)


def certify(
    run: Run | str | Path,
    *,
    env: Environment | None = None,
    teacher: Teacher | None = None,
    labels: Mapping[str, Definition] | None = None,
    properties: Sequence[str] = (),
    workers: int | None = None,
    quiet: bool = False,
    **flags: Any,
) -> Run:
    """Does what `wae_mdp.certify` does. Give again the `env` and `teacher` that were functions.

    With several `workers`, those must be importable, and the program needs a `__main__` guard.
    """
    path = run.path if isinstance(run, Run) else Path(run)
    flags |= {"save_dir": path, "workers": workers or (None if flags.get("ray_address") else 1)}
    settings = presets.parse_certify(_arguments(env, teacher, labels or {}, properties, flags))
    given = tuple(flag for flag in settings.given if flag != "--env_name" or isinstance(env, str))
    settings = dataclasses.replace(settings, run=_made_by(settings.run, env), given=given)
    return Run(
        path, more_episodes.certify(settings, _extensions(teacher, labels or {}), Reporter(quiet))
    )


def falsify(
    run: Run,
    claim: str | None = None,
    *,
    env: Callable[..., Any] | None = None,
    teacher: Teacher | None = None,
    quiet: bool = False,
    **flags: Any,
) -> dict[str, Any]:
    """The object that `wae_mdp.falsify --json` prints."""
    given = _arguments(None, teacher, {}, [claim] if claim else [], flags | {"save_dir": run.path})
    settings = command.parse(FalsifySettings, given)
    source = FinishedRun(run.path, settings.import_modules, teacher, env, host=settings.host)
    limits = settings.claim, settings.max_env_steps, settings.seed
    return falsification.falsify(source, *limits, replay_command(settings), Reporter(quiet))


def shield(
    run: Run,
    output: str | Path,
    *,
    env: Callable[..., Any] | None = None,
    teacher: Teacher | None = None,
    properties: Sequence[str] = (),
    quiet: bool = False,
    **flags: Any,
) -> Run:
    """Does what `wae_mdp.shield` does, and returns the new run."""
    settings = command.parse(
        ShieldSettings, _arguments(None, None, {}, properties, flags | {"output": output})
    )
    source = FinishedRun(run.path, settings.import_modules, teacher, env, host=settings.host)
    return Run(Path(output), shielding.shield(settings, source, Reporter(quiet)))


def _arguments(
    env: Environment | None,
    teacher: Teacher | None,
    labels: Mapping[str, Definition],
    properties: Sequence[str],
    flags: dict[str, Any],
) -> list[str]:
    def texts(value: Any) -> list[str]:
        return [json.dumps(value)] if isinstance(value, dict) else command.texts(value)

    named = {
        "env_name": getattr(env, "__name__", "environment") if callable(env) else env,
        "policy_path": None if callable(teacher) else teacher,
        "label": [f"{name}: {text}" for name, text in labels.items() if isinstance(text, str)],
        "property": properties,
    }
    both = [*flags.items(), *named.items()]
    return [f"--{name}={text}" for name, value in both for text in texts(value)]


def _extensions(
    teacher: Teacher | None, labels: Mapping[str, Definition], **more: Any
) -> Extensions:
    functions = {name: label for name, label in labels.items() if callable(label)}
    return Extensions(teacher if callable(teacher) else None, functions, **more)


def _made_by(settings: RunSettings, env: Environment | None) -> RunSettings:
    factory = env if callable(env) else None
    return dataclasses.replace(settings, env=dataclasses.replace(settings.env, factory=factory))
