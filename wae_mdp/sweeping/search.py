"""Optuna's choice of the next setting, from the folder's runs so far."""

from typing import Any

import numpy as np
import optuna

from wae_mdp.sweeping.folder import FINISHED, Sweep
from wae_mdp.sweeping.space import Dimension

ATTEMPTS = 20  # to find a setting that has not been tried


def next_values(sweep: Sweep, task: str) -> dict[str, Any] | None:
    """None if only tried ones come up. A stopped or failed run counts against its setting."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    chosen, states = sweep.chosen(task), optuna.trial.TrialState
    distributions = {dimension.name: _distribution(dimension) for dimension in sweep.space}
    seed = int(np.random.default_rng([sweep.settings.run.seed, len(chosen)]).integers(2**31))
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    for number, values in enumerate(chosen):
        outcomes = [trial.outcome() or {} for trial in sweep.trials(task, number)]
        if all(outcomes):
            whole = all(outcome["state"] == FINISHED for outcome in outcomes)
            past = optuna.trial.create_trial(
                state=states.COMPLETE if whole else states.PRUNED,
                value=float(np.mean([outcome["score"] for outcome in outcomes])) if whole else None,
                params=values,
                distributions=distributions,
            )
            study.add_trial(past)
    if (values := study.ask(distributions).params) not in chosen:
        return values
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    drawn = (study.ask(distributions).params for _ in range(ATTEMPTS * len(chosen)))
    return next((values for values in drawn if values not in chosen), None)


def _distribution(dimension: Dimension) -> Any:
    kinds = optuna.distributions
    if dimension.choices:
        return kinds.CategoricalDistribution(dimension.choices)
    whole = isinstance(dimension.ends[0], int)
    return (kinds.IntDistribution if whole else kinds.FloatDistribution)(
        *dimension.ends, log=dimension.log
    )
