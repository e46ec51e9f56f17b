"""Trains with a flagfile of flags/paper/, and measures the local losses as its Figure 4 does.

    python -m benchmarks.result_training FOLDER FLAG...

Writes FOLDER/curve.json. Figure 4 needs no explicit model and no certificate, so none is made.
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import tensorflow as tf

from reinforcement_learning import rollout
from reinforcement_learning.simulation.seeds import Purpose, episode_seeds
from wae_mdp.inputs.task import Task
from wae_mdp.latent.distributions import unpack
from wae_mdp.latent.policy import LatentPolicy
from wae_mdp.pipeline import presets
from wae_mdp.pipeline.preparation import Extensions, prepare
from wae_mdp.training.checkpoint import Checkpoint
from wae_mdp.training.trainer import Trainer
from wae_support.files import write_json

RESET = 1  # the reset state's code
# Episodes that count a model, and as many that test it. The paper tests on 34,000 steps.
EPISODES, FINAL_EPISODES = 20, 170


def latent_steps(policy: LatentPolicy, steps: rollout.Transitions) -> tuple[np.ndarray, ...]:
    """Codes, latent actions and next codes."""
    codes = np.where(steps.reset, RESET, policy.encode(steps.observation))
    next_codes = np.where(steps.next_reset, RESET, policy.encode(steps.next_observation))
    if policy.model.actions.discrete:
        return codes, steps.action, next_codes
    return codes, policy.choose(codes, steps.context.draw).numpy(), next_codes


def frequencies(counted: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """How often each of `asked` is in `counted`."""
    counted = np.sort(counted)
    return np.searchsorted(counted, asked, "right") - np.searchsorted(counted, asked)


def local_losses(task: Task, policy: LatentPolicy, seeds: np.ndarray, epsilon: float) -> dict:
    """Under the latent policy's stationary distribution, with the steps of the reset state.

    Half of the episodes count a model, and the other half test it and the network.
    """
    model = policy.model
    fit, test = (rollout.perturbed(task.pool, policy.act, s, epsilon) for s in np.split(seeds, 2))
    both = [latent_steps(policy, steps) for steps in (fit, test)]
    rows = [code * model.action_count + action for code, action, _ in both]
    edges = [row * 2**model.size + step[2] for row, step in zip(rows, both, strict=True)]
    counted = frequencies(*edges) / np.maximum(frequencies(*rows), 1)

    codes, actions, next_codes = both[1]
    given = unpack(codes, model.size), tf.one_hot(actions, model.action_count)
    network = model.transition_distribution(*given).prob(unpack(next_codes, model.size))
    return {
        "return": float((fit.reward.sum() + test.reward.sum()) / len(seeds)),
        "states": len(np.unique(codes)),
        "L_R": float(np.mean(abs(model.predict_reward(*given) - test.reward)) * model.reward_unit),
        "network": 1 - float(np.mean(network)),
        "counted": 1 - float(counted.mean()),
    }


def main(folder: Path, flags: list[str]) -> None:
    settings, path = presets.parse(flags), folder / "curve.json"
    task, training = prepare(settings, Extensions()), settings.training
    folder.mkdir(parents=True, exist_ok=True)
    checkpoint = Checkpoint(folder / "checkpoint.npz")
    trainer = Trainer(
        task, settings.seed, (settings.model, settings.objective, training), checkpoint
    )
    trainer.restore(checkpoint)
    progress = trainer.progress
    if not progress.eval_episodes:
        trainer.measure_teacher(settings.certificate.reward_range, lambda *_: None)
    earlier = json.loads(path.read_text())["curve"] if path.exists() else []
    curve = [point for point in earlier if point["step"] <= progress.step]
    result = {"teacher": progress.teacher_return, "random": progress.random_return, "curve": curve}

    def measure(step: int, count: int) -> dict:
        seeds = episode_seeds(settings.seed, Purpose.FIT, 2 * count)
        losses = local_losses(task, trainer.policy, seeds, training.environment_perturbation)
        return {"step": step, "cpu_seconds": time.process_time(), **losses}

    def on_round(point: dict) -> None:
        if (step := point["step"]) % training.cycle == 0 or progress.done:
            curve.append(measure(step, FINAL_EPISODES if progress.done else EPISODES))
            print(json.dumps(curve[-1] | {"losses": point["losses"]}), flush=True)
            write_json(path, result)

    trainer.train(on_round)  # leaves the model at its best evaluation
    write_json(path, result | {"kept": measure(progress.best_step, FINAL_EPISODES)})


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
