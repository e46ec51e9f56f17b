"""From settings to a task, with all the bad input refused that needs no episode to show."""

import dataclasses
import shlex
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from policies.loading import fingerprint, shipped_teacher, teacher_path
from reinforcement_learning.labelling.labels import Definition, Labels, read_definitions
from reinforcement_learning.simulation.probing import find_horizon
from reinforcement_learning.simulation.vector_pool import make_pool
from reinforcement_learning.tasks import undistracted
from reinforcement_learning.tasks.teachers import teacher_for
from verification.logic.parser import parse, read_properties
from verification.models.latent import RESERVED_LABELS
from verification.statistical.quantities import RETURN
from wae_mdp.abstraction.settings import MAX_NETWORK_CHECK_SIZE
from wae_mdp.certification.settings import CertificateSettings
from wae_mdp.inputs.columns import Columns, spelt_out
from wae_mdp.inputs.task import Task
from wae_mdp.latent.model import EncoderBuilder, latent_size
from wae_mdp.pipeline.budget import choose
from wae_mdp.pipeline.settings import RunSettings
from wae_mdp.safety.shielding.saved import Shielded
from wae_mdp.training.objectives.base import ExtraLoss
from wae_support import command
from wae_support.errors import InputError


@dataclasses.dataclass(frozen=True)
class Extensions:
    """What only Python can give."""

    teacher: Callable[[Any], Any] | None = None
    labels: Mapping[str, Definition] = dataclasses.field(default_factory=dict)
    extra_loss: ExtraLoss | None = None
    encoder: EncoderBuilder | None = None
    on_round: Callable[[Any], None] | None = None  # hears the trainer's `Progress`
    second_process: bool = False  # the program has a `__main__` guard, and none of the above


def prepare(settings: RunSettings, extensions: Extensions) -> Task:
    pool = make_pool(settings.env)
    names = settings.certificate.observation_names
    named = Columns(pool.observations, names).named
    definitions = {
        name: spelt_out(given, named) if isinstance(given, str) else given
        for name, given in label_definitions(settings.labels, extensions.labels).items()
    }
    labels = Labels(definitions, pool.observations)
    bits = latent_size(settings.model, labels)
    if settings.extraction.transitions == "network" and bits > MAX_NETWORK_CHECK_SIZE:
        raise InputError(
            f"--transitions=network takes at most {MAX_NETWORK_CHECK_SIZE} bits, and this model "
            f"has {bits}; lower --latent_size"
        )
    texts = property_texts(settings.certificate)
    properties = tuple(parse(text, labels.names) for text in dict.fromkeys([*texts, RETURN]))
    source = extensions.teacher or settings.policy_path or _shipped(settings)
    teacher = teacher_for(pool, source)
    find_horizon(pool, teacher)
    if shield := Path(settings.shield).expanduser() if settings.shield else None:
        teacher = Shielded(teacher, shield, pool)
    default, seconds = choose(pool, teacher, settings)
    pool.labels, budget = labels, settings.max_env_steps or default
    file, digest = teacher_path(source), fingerprint(source, pool.host)
    return Task(pool, teacher, file, digest, properties, budget, names, shield, default, seconds)


def label_definitions(
    texts: Iterable[str], more: Mapping[str, Definition]
) -> dict[str, Definition]:
    definitions = {**read_definitions(texts), **more}
    for name in set(definitions) & {*RESERVED_LABELS, "init", "deadlock"}:
        raise InputError(f"the label {name!r} is built in; choose another name")
    return definitions


def property_texts(settings: CertificateSettings) -> list[str]:
    listed = (text for file in settings.property_files for text in read_properties(Path(file)))
    return [*settings.properties, *listed]


def _shipped(settings: RunSettings) -> Path:
    if path := shipped_teacher(undistracted(settings.env.env_name)):
        return path
    flags = shlex.join(command.changed_arguments(settings.env))
    raise InputError(
        f"no teacher is shipped for {settings.env.env_name}. Give yours with --policy_path, or "
        f"train one: python -m reinforcement_learning.train_teacher {flags} --save_dir=teacher"
    )
