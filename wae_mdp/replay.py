"""Plays one episode of a finished run again, and prints it step by step.

    python -m wae_mdp.replay --save_dir=RUN --episode_seed=N --property='P<=0.01 [F "crash"]'

Exit status 1 means that the episode is on the wrong side of a property's threshold.
"""

import contextlib
import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from wae_support import command
from wae_support.errors import InputError, unknown
from wae_support.processes.settings import HostSettings
from wae_support.quiet import import_quietly
from wae_support.settings import Checked, setting


@dataclasses.dataclass(frozen=True)
class ReplaySettings(Checked):
    save_dir: str = setting("", "The run folder.")
    import_modules: tuple[str, ...] = setting(
        (), "A module that the run was made with, which you trust.", flag="import_module"
    )
    policy_path: str | None = setting(None, "The teacher again, if it is Python code.")
    host: HostSettings = HostSettings()
    episode_seed: int | None = setting(None, "The seed of the episode.", low=0, high=2**31 - 1)
    reseed: str = setting(
        "", "STEP:SEED,…: from each step on, draw from that seed, as a witness of falsify does."
    )
    policy: str | None = setting(
        None,
        "Who plays: latent, teacher or a scheduler; by default latent, if the run has one and "
        "there is no --reseed.",
    )
    properties: tuple[str, ...] = setting((), "A property to evaluate on it.", flag="property")


def _replay(settings: ReplaySettings) -> int:
    if not settings.save_dir:
        raise InputError("name the run folder with --save_dir")
    if settings.episode_seed is None:
        raise InputError("name the episode with --episode_seed")
    import_quietly("tensorflow", "gym", "tf_agents")
    import numpy as np

    from verification import monitor
    from verification.logic.parser import parse
    from verification.statistical.claims import VIOLATED
    from verification.statistical.evidence import Evidence
    from wae_mdp.certification import admission
    from wae_mdp.certification.finished_run import FinishedRun
    from wae_mdp.inputs.traces import make_traces
    from wae_mdp.safety.rare import paths

    path = paths.Path(settings.episode_seed, paths.parse_reseeds(settings.reseed))
    evidence = Evidence.of(run := Path(settings.save_dir))
    policy = settings.policy or ("teacher" if path.reseeds else evidence.policies[0])
    if policy not in (played := evidence.facts["episodes"]):
        raise unknown("--policy", policy, played)
    properties = [parse(text, evidence.label_names) for text in settings.properties]
    source = FinishedRun(run, settings.import_modules, settings.policy_path, host=settings.host)
    with contextlib.closing((player := source.player(policy == "teacher")).pool):
        if path.reseeds:
            episode, same = paths.play(player.pool, player.policy(policy), path), True
        else:
            episode, same = admission.replay_one(evidence, player, policy, path.seed)
    if not same:
        print("warning: this is not the episode that the run recorded", file=sys.stderr)
    steps, traces = episode.steps, make_traces(episode, player.pool.labels.names)
    with np.printoptions(precision=4, suppress=True, threshold=12, linewidth=10_000):
        for step, observation in enumerate(episode.observations()):
            held = " ".join(np.array(traces.label_names, object)[traces.labels[step]])
            after = traces.endings[0]
            if step < len(steps.reward):
                after = f"action {steps.action[step]}  reward {steps.reward[step]:.4g}"
            shown = player.pool.observations.shown(observation)
            print(f"{step:>5}  {shown}  {after}  {held}".rstrip())
    print(f"return {steps.reward.sum():.6g}")
    status = 0
    for prop in properties:
        value = monitor.evaluate(prop, traces)[0]
        fails = prop.threshold and prop.threshold.decide(value, value) == "violated"
        print(f"{prop.text}: {value:g} on this episode" + (", which fails it" if fails else ""))
        status = VIOLATED if fails else status
    return status


def main(argv: Sequence[str] | None = None) -> int:
    return command.run(__doc__, ReplaySettings, _replay, argv)


if __name__ == "__main__":
    sys.exit(main())
