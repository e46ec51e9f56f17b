"""The training loop: collect, update, evaluate, and keep the best latent policy."""

import dataclasses
import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from reinforcement_learning import rollout
from reinforcement_learning.learning.learner import Learner
from wae_mdp.inputs.task import Task
from wae_mdp.latent.images import images
from wae_mdp.latent.model import EncoderBuilder
from wae_mdp.latent.settings import ModelSettings
from wae_mdp.training import growth, migration, shortfalls
from wae_mdp.training.building import OBJECTIVES, assign, latent_policy
from wae_mdp.training.checkpoint import Checkpoint
from wae_mdp.training.collection import collect
from wae_mdp.training.evaluation import Evaluator
from wae_mdp.training.objectives.base import ExtraLoss
from wae_mdp.training.progress import Progress
from wae_mdp.training.replay import FrameReplay, Replay
from wae_mdp.training.samples import Samples
from wae_mdp.training.settings import IMAGE_CYCLE_STEPS, ObjectiveSettings, TrainingSettings
from wae_support.errors import InputError

CHECKPOINT_FORMAT = 2
BRIEF_EVALUATION = 32  # how many times fewer episodes it plays than a full one
MAX_BATCH_BYTES = 2**26  # of the batches of one call
RETURN_SHORTFALL = 0.02  # of the gap to random play: a smaller loss is not worth a longer code


class Trainer:
    """`policy` is replaced when the code grows."""

    def __init__(
        self,
        task: Task,
        seed: int,
        settings: tuple[ModelSettings, ObjectiveSettings, TrainingSettings],
        checkpoint: Checkpoint,
        extra_loss: ExtraLoss | None = None,
        encoder: EncoderBuilder | None = None,
    ) -> None:
        self._model_settings, self._objective_settings, training = settings
        if images(task.pool.observations) and not training.cycle_steps:
            training = dataclasses.replace(training, cycle_steps=IMAGE_CYCLE_STEPS)
        self._seed, self._settings, self._task, self._checkpoint = seed, training, task, checkpoint
        self._extra_loss, self._encoder = extra_loss, encoder
        self._build(growths=0)
        self._replay = self._empty_replay()
        self._evaluator = Evaluator(task, seed)
        self._best = self._model.values()
        self.progress = Progress(task.teacher_hash)

    def _build(self, growths: int) -> None:
        """Untrained networks, and their optimiser."""
        task, rng = self._task, self._rng(-1)
        given = self._model_settings, self._objective_settings
        model, objective = growth.grown(*given, task.labels, growths)
        self.policy = latent_policy(task, model, objective.objective, rng, self._encoder)
        self._model, self._growths = self.policy.model, growths
        kind = OBJECTIVES[objective.objective]
        self._objective = kind(self._model, objective, self._settings, rng, self._extra_loss)
        self._learner = Learner(self._objective, self._seed)

    def _resize(self, growths: int) -> None:
        if growths != self._growths:
            self._build(growths)

    def _empty_replay(self) -> Replay:
        layout = self._task.pool.observations
        capacity = min(self._settings.replay_size, self._task.budget)
        return FrameReplay(capacity, layout) if images(layout) else Replay(capacity)

    def measure_teacher(
        self, reward_range: Sequence[float] | None, on_pilot: Callable[[float, float], None]
    ) -> rollout.Episodes:
        """Evaluates the teacher and random play, and fits the model's scales to their episodes.

        `on_pilot` is called early, with an episode's length and the seconds that a step takes.
        Returns the teacher's episodes.
        """
        played, random = self._evaluator.baselines(self._settings, self.progress, on_pilot)
        self._model.fit_scales(played, random)
        if any(known := reward_range or ()):
            self._model.reward_unit.assign(0.5 / np.abs(known).max())
        return played

    def train(self, on_round: Callable[[dict], None]) -> None:
        """Leaves the model as it was at the best evaluation."""
        progress, settings = self.progress, self._settings
        self._save()
        while not progress.done:
            began = time.monotonic()
            collect(self._task, self.policy.act, self._replay, settings, progress, self._seed)
            losses = self._update()
            full = progress.step % settings.cycle == 0 or progress.step >= settings.max_steps
            point = self._evaluate(full) | {"bits": self._model.size}
            progress.seconds += time.monotonic() - began
            point |= {"step": progress.step, "seconds": progress.seconds, "losses": losses}
            progress.history.append(point)
            caught_up = full and settings.early_stop and self._has_caught_up()
            progress.done = bool(caught_up or progress.step >= settings.max_steps)
            if full and not progress.done and point["shortfalls"] and self._may_grow():
                self._grow()
            if progress.done or self._checkpoint.is_due:
                self._save()
            on_round(point)
        self._replay = self._empty_replay()  # fitting needs the room
        self._resize(progress.best_growths)
        assign(self._model.variables, self._best)

    def _has_caught_up(self) -> bool:
        progress = self.progress
        allowed = self._settings.return_tolerance * progress.return_gap
        close = progress.best_return >= progress.teacher_return - allowed
        return close and not progress.best_shortfalls

    def _may_grow(self) -> bool:
        """A size that was given stays, and so does the encoder that a user built for it."""
        fixed = self._model_settings.latent_size or self._encoder or not self._objective.restarts
        return not fixed and self.progress.growths < growth.MAX_GROWTHS

    def _grow(self) -> None:
        smaller = self._model
        self.progress.growths += 1
        self._build(self.progress.growths)
        growth.inherit(self._model, smaller)

    def _update(self) -> dict[str, float]:
        """The steps of one round, which ends at the end of a cycle at the latest."""
        progress, settings = self.progress, self._settings
        next_cycle = (progress.step // settings.cycle + 1) * settings.cycle
        end = min(progress.step + settings.round_steps, next_cycle, settings.max_steps)
        period = self._objective.steps_per_update
        batch_bytes = self._objective.batch_size * sum(
            c.nbytes for c in self._replay.take(np.array([0]))
        )
        updates = math.ceil((end - progress.step) / period)
        most = max(1, MAX_BATCH_BYTES // (batch_bytes * period))
        # Calls of one size compile once.
        steps = period * max(n for n in range(1, min(most, updates) + 1) if updates % n == 0)
        calls = [
            self._learner.update(
                self._objective.sample(self._replay, steps, first, self._rng(first)), first
            )
            for first in range(progress.step, end, steps)
        ]
        progress.step = end
        return {name: float(np.mean([call[name] for call in calls])) for name in calls[0]}

    def _evaluate(self, full: bool) -> dict:
        """Only a full evaluation can select the model. The others are for the learning curves."""
        progress = self.progress
        count = progress.eval_episodes if full else progress.eval_episodes // BRIEF_EVALUATION
        if not count:
            return {}
        episodes = self._evaluator.play(self.policy.act, count, progress.teacher_length)
        count = len(episodes.seeds)
        point = self._evaluator.curve_point(self.policy, episodes)
        # A few episodes are easier or harder than all of them, as they were for the teacher.
        point["return"] += progress.teacher_return - np.mean(progress.teacher_returns[:count])
        if full:
            point["shortfalls"] = self._shortfalls(shortfalls.measure(self._task, episodes))
            self._keep_if_best(point["shortfalls"], point["return"], episodes.lengths.mean())
        return point

    def _keep_if_best(self, behind: list[str], mean_return: float, length: float) -> None:
        progress = self.progress
        best = _rank(progress.best_shortfalls, progress.best_return)
        if not progress.best_step or _rank(behind, mean_return) >= best:
            progress.best_step, progress.best_growths = progress.step, progress.growths
            progress.best_return, progress.best_length = mean_return, length
            progress.best_shortfalls, self._best = behind, self._model.values()

    def _shortfalls(self, latent: shortfalls.Measures) -> list[str]:
        progress = self.progress
        teacher = progress.teacher_measures | {shortfalls.RETURN: progress.teacher_returns}
        tolerance = max(RETURN_SHORTFALL, self._settings.return_tolerance) * progress.return_gap
        arrays = {name: np.array(values) for name, values in teacher.items()}
        return shortfalls.find(self._task, latent, arrays, tolerance)

    def _rng(self, step: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, step + 1])

    def _variables(self) -> list:
        return [*self._model.variables, *self._learner.state]

    def _save(self) -> None:
        self.progress.environment_steps = self._task.pool.steps_taken
        groups = {"variables": self._variables(), "best": self._best}
        if len(self._replay) and not self.progress.done:
            groups["replay"] = self._replay.arrays()
        facts = dataclasses.asdict(self.progress) | {"format": CHECKPOINT_FORMAT}
        self._checkpoint.save(facts, groups)

    def restore(self, checkpoint: Checkpoint) -> None:
        """Continues from the checkpoint, if it exists."""
        if not (saved := checkpoint.load()):
            return
        facts, groups = saved
        if (version := facts.pop("format", 1)) > CHECKPOINT_FORMAT:
            raise InputError(f"{checkpoint.path} is from a later release; upgrade wae-mdp")
        self.progress = Progress(**facts)
        if self.progress.teacher_hash != self._task.teacher_hash:
            raise InputError(f"{checkpoint.path} has another teacher; --overwrite trains anew")
        self._task.pool.steps_taken = self.progress.environment_steps
        if self.progress.growths and self._model_settings.latent_size:
            raise InputError(
                f"the code of {checkpoint.path} has grown, "
                "which --latent_size and --transitions=network do not allow"
            )
        self.progress.plain_images |= version == 1
        if self.progress.plain_images:
            self._model_settings = dataclasses.replace(self._model_settings, plain_images=True)
            self._build(growths=0)
        self._resize(self.progress.growths)
        try:
            if version == 1:
                self._restore_format_1(groups)
            else:
                self._best = groups["best"]
                assign(self._variables(), groups["variables"])
        except (ValueError, IndexError) as error:  # shapes or counts differ
            message = f"{checkpoint.path} has other networks; --overwrite trains anew"
            raise InputError(message) from error
        if "replay" in groups and version == 1:
            rows = Samples(*groups["replay"]).with_observations(self._replay.stored)
            self._replay.restore(rows, self.progress.collected)
        elif "replay" in groups:
            self._replay.load(groups["replay"], self.progress.collected)

    def _restore_format_1(self, groups: dict[str, list[np.ndarray]]) -> None:
        """An unfinished run continues with a new optimiser, and new critics."""
        progress = self.progress
        values = groups["best" if progress.done else "variables"]
        assign(self._model.variables, migration.model_values(self._model, values))
        self._best = migration.model_values(self._model, groups["best"])
        if progress.done and "reconstruction" not in progress.history[-1]["losses"]:
            episodes = self._evaluator.play(self.policy.act, progress.eval_episodes)
            migration.fit_decoder(self.policy, episodes.observations(), self._rng(progress.step))
            self._best = self._model.values()


def _rank(behind: list[str], mean_return: float) -> tuple[int, float]:
    """The return decides only between policies with as many other shortfalls."""
    return -len(set(behind) - {shortfalls.RETURN}), mean_return
