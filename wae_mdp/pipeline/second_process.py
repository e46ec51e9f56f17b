"""A second process that plays episodes while this one compiles, trains and extracts.

An episode follows from its policy and its seed, so it does not matter who plays it. Whatever the
second process cannot deliver is played here, where a fault gets its message. Importing this loads
no heavy library.
"""

import contextlib
import copy
import multiprocessing
from concurrent import futures
from typing import TYPE_CHECKING, Any

from wae_mdp.parallel import episode_job
from wae_mdp.pipeline.settings import RunSettings

if TYPE_CHECKING:
    from reinforcement_learning.rollout import Episodes
    from reinforcement_learning.simulation.seeds import Purpose
    from wae_mdp.inputs.task import Task
    from wae_mdp.latent.model import LatentModel

MIN_STEPS = 30_000  # of one request, for a process to be worth its start
MAX_SHARE, MAX_NUMBERS = 0.15, 2**23  # of one request: of the budget, and in its observations
CLOSING_SECONDS = 1.0  # for its simulators

Request = tuple[str, "Purpose"]  # whose episodes, and what for


class SecondProcess:
    """It starts at the first request that is worth it, and only if it is `allowed`."""

    def __init__(self, settings: RunSettings, task: Task, allowed: bool) -> None:
        self._settings, self._task = settings, task
        self._allowed = (
            allowed
            and episode_job.cores() > 1
            and settings.env.num_envs > 1
            and not (settings.max_env_steps or task.pool.lockstep or task.pool.keeps_info)
        )
        self._process: Any = None
        self._awaited: list[Request] = []
        self._delivered: dict[Request, Episodes] = {}

    def request(
        self, what: Request, count: int, length: float, latent: LatentModel | None = None
    ) -> None:
        """The first `count` episodes, of about this length: the teacher's, or those of `latent`."""
        task, steps = self._task, count * length
        most = min(MAX_SHARE * task.budget, MAX_NUMBERS / task.pool.observations.size)
        if not self._allowed or steps > most or (steps < MIN_STEPS and not self._process):
            return
        if not self._process:
            context = multiprocessing.get_context("spawn")
            self._requests, (self._results, theirs) = context.Queue(), context.Pipe(duplex=False)
            self._requests.cancel_join_thread()
            arguments = self._settings, self._requests, theirs
            self._process = context.Process(target=_serve, args=arguments)
            self._process.start()
            theirs.close()
        self._requests.put((what[1], count, latent and (latent.settings, latent.values())))
        self._awaited.append(what)

    def finish(self) -> None:
        """No request follows."""
        if self._process:
            self._requests.put(None)

    def episodes(self, what: Request) -> Episodes | None:
        """Waits for them. The caller counts the steps of those that it uses."""
        while what in self._awaited:
            try:
                self._delivered[self._awaited.pop(0)], seen = self._results.recv()
                self._task.labels.learn(*seen)
            except EOFError, OSError:
                self._awaited.clear()
        return self._delivered.get(what)

    def forget(self, what: Request) -> None:
        self._delivered.pop(what, None)

    def close(self) -> None:
        if self._process:
            self._process.join(0 if self._awaited else CLOSING_SECONDS)
            self._process.kill()
            self._process.join()


def _serve(settings: RunSettings, requests: Any, results: Any) -> None:
    episode_job.start()
    from reinforcement_learning import rollout
    from reinforcement_learning.simulation.seeds import episode_seeds
    from wae_mdp.pipeline.preparation import Extensions, prepare
    from wae_mdp.training.building import assign, latent_policy

    # A thread sends, so that this plays on while nobody reads.
    with futures.ThreadPoolExecutor(1) as sender, contextlib.suppress(Exception):
        task = prepare(settings, Extensions())
        with contextlib.closing(task.pool):
            for purpose, count, model in iter(requests.get, None):
                policy = task.teacher
                if model:
                    shape, values = model
                    latent = latent_policy(task, shape, settings.objective.objective)
                    assign(latent.model.variables, values)
                    policy = latent.act
                seeds = episode_seeds(settings.seed, purpose, count)
                played = rollout.play(task.pool, policy, seeds)
                seen = copy.deepcopy((task.labels.readings, task.labels.unset_at_start))
                sender.submit(results.send, (played, seen))
