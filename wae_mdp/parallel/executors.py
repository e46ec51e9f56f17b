"""Plays batches of held-out episodes here, in processes of this machine, or on Ray."""

import contextlib
import multiprocessing
from collections.abc import Iterator
from concurrent import futures
from multiprocessing.process import BaseProcess

from wae_mdp.certification.finished_run import FinishedRun
from wae_mdp.certification.held_out import Batch, Player
from wae_mdp.certification.sampling import Workers
from wae_mdp.parallel import cluster, episode_job
from wae_support.errors import InputError, RunError, describe
from wae_support.importing import own_code
from wae_support.processes import activity

QUEUED = 2  # batches of each other process, so that it never waits while this one plays


@contextlib.contextmanager
def started(
    source: FinishedRun, player: Player, count: int | None, ray_address: str | None
) -> Iterator[Workers]:
    """`player` is this process's own of `source`."""
    if ray_address:
        with _on_ray(source, player, count, ray_address) as workers:
            yield workers
        return
    if (count := count or episode_job.cores()) == 1:
        yield Workers.here(player)
        return
    here, sent = Workers.here(player), list[futures.Future]()
    context, room = multiprocessing.get_context("spawn"), QUEUED * (count - 1)
    others = set(multiprocessing.active_children())
    executor = futures.ProcessPoolExecutor(count - 1, context, initializer=episode_job.start)

    def submit(batch: Batch) -> futures.Future:
        """This process plays too, whenever the others have enough to do."""
        sent[:] = [future for future in sent if not future.done()]
        if len(sent) >= room:
            return here.submit(batch)
        sent.append(executor.submit(episode_job.play, source, batch, _deadline()))
        return sent[-1]

    try:
        yield Workers(submit, lambda: room + 1)
    except futures.BrokenExecutor as error:
        raise RunError("a worker process died; the episodes played so far are kept") from error
    finally:  # `shutdown` would wait for the batches under way, and a simulator may hang
        _end(executor, set(multiprocessing.active_children()) - others)


def _end(executor: futures.ProcessPoolExecutor, workers: set[BaseProcess]) -> None:
    for worker in workers:
        worker.kill()
    executor.shutdown(cancel_futures=True)


def _deadline() -> float:
    return activity.record[activity.DEADLINE]


@contextlib.contextmanager
def _on_ray(
    source: FinishedRun, player: Player, count: int | None, address: str
) -> Iterator[Workers]:
    """Ray plays a lost worker's batch again, from the same seeds."""
    with cluster.connected(address, count, player.pool.host.call(own_code)) as ray:
        play = ray.remote(max_retries=cluster.MAX_LOSSES, num_cpus=1)(episode_job.play_packed)
        packed = ray.put(source.packed())
        try:
            yield Workers(
                lambda batch: play.remote(source.token, [packed], batch, _deadline()).future(),
                lambda: count or cluster.cores(ray) + 1,
            )
        except ray.exceptions.RayError as error:
            cause = getattr(error, "cause", error)
            if isinstance(cause, InputError | RunError):
                raise cause from None
            kept = "the episodes played so far are kept"
            raise RunError(f"a Ray worker failed with {describe(cause)}; {kept}") from error
