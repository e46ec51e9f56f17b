"""Everything that a run can be told. Importing this loads no heavy library."""

import dataclasses

from reinforcement_learning.settings import EnvSettings
from wae_mdp.abstraction.settings import ExtractionSettings
from wae_mdp.certification.settings import CertificateSettings, SamplingSettings
from wae_mdp.latent.settings import ModelSettings
from wae_mdp.training.settings import ObjectiveSettings, TrainingSettings
from wae_support.settings import Checked, setting


@dataclasses.dataclass(frozen=True)
class RunSettings(Checked):
    env: EnvSettings = EnvSettings()
    policy_path: str | None = setting(
        None,
        "The teacher: a SavedModel, a Keras or ONNX file, module:function, "
        "or module:Class if it has memory.",
    )
    shield: str | None = setting(
        None, "The folder shield/ of a shielded run, to correct the teacher's actions."
    )
    labels: tuple[str, ...] = setting((), "A label, as 'name: expression'.", flag="label")
    save_dir: str | None = setting(None, "The run folder; by default runs/ENV-seedN.")
    seed: int = setting(1, "Decides every episode and every weight.", low=0, high=2**31 - 1)
    overwrite: bool = setting(False, "Replace the run that the folder holds.")
    trained: str | None = setting(
        None, "Take the trained networks of this run, and only fit and certify the model anew."
    )
    max_env_steps: int | None = setting(
        None,
        "Play fewer episodes where the run would take more than about this many environment "
        "steps. By default --default_budget, once for a verdict on the teacher and once to distil.",
        low=100,
    )
    default_budget: int | None = setting(
        None,
        "The steps that fit about ten minutes and the memory, up to 4 million. Unless given, it is "
        "measured, --num_envs is lowered for a slow simulator, and run.flags records both.",
        low=100,
    )
    certificate: CertificateSettings = CertificateSettings()
    extraction: ExtractionSettings = ExtractionSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    objective: ObjectiveSettings = ObjectiveSettings()


@dataclasses.dataclass(frozen=True)
class CertifySettings(Checked):
    sampling: SamplingSettings = SamplingSettings()
    run: RunSettings = RunSettings()
    given: tuple[str, ...] = ()  # the names of the flags that the user gave
