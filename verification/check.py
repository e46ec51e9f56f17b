"""Checks properties, in PRISM's syntax, on a run folder or a model file.

  python -m verification.check --model=RUN_OR_FILE --property='P=? [F "goal"]'

Exit status: 0 done, 1 a threshold is violated, 2 bad input, 3 a threshold is undecided.
"""

import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wae_support import command
from wae_support.errors import InputError
from wae_support.quiet import import_quietly
from wae_support.settings import Checked, setting

if TYPE_CHECKING:
    from verification.solvers.watch import Watch
    from verification.sources import ModelInput


@dataclasses.dataclass(frozen=True)
class Question(Checked):
    """The flags that `check` and `export` share."""

    model: str = setting(
        "", "A run folder, its model/ folder, or a file in Storm's DRN format.", once=True
    )
    properties: tuple[str, ...] = setting(
        (), "A property; repeat for more. A run's default is its certificate's.", flag="property"
    )
    property_files: tuple[str, ...] = setting(
        (), "A file of properties, as PRISM and Storm read it.", flag="property_file"
    )
    discount: float = setting(
        1.0, "For P: a path counts discount^t if it reaches its goal at step t.", low=1e-6, high=1
    )
    deployed: str | None = setting(
        None,
        "On a run: whose real intervals decide the verdicts, and whose model is shown.",
        choices=("latent", "teacher", "both"),
    )

    def load(self) -> ModelInput:
        from verification.sources import load_input

        return load_input(self.model, self.properties, self.property_files, self.deployed)

    def check_output(self, path: Path, overwrite: bool) -> None:
        from verification.sources import check_output

        check_output(path, [self.model, *self.property_files], overwrite)


@dataclasses.dataclass(frozen=True)
class Settings(Question):
    precision: float = setting(
        1e-6, "The width of each interval, relative to its value.", low=1e-12, high=1
    )
    max_seconds: float | None = setting(
        None, "Stop solving after this time, as at Ctrl-C, with the sound intervals so far.", low=0
    )
    json: bool = setting(False, "Print a JSON list, one entry a property, and nothing else.")
    witnesses: int = setting(0, "Show the N likeliest paths that satisfy each P.", low=0, high=1000)
    counterexamples: int = setting(
        0,
        "Show the N likeliest paths that count against each P's threshold or formula.",
        low=0,
        high=1000,
    )
    values: str = setting("", "Write every state's interval to this CSV file.")
    scheduler: str = setting("", "Write the schedulers for min and max to this CSV file.")
    overwrite: bool = setting(False, "Let --values and --scheduler replace a file of yours.")


def run(settings: Settings) -> int:
    _check_outputs(settings)
    source = settings.load()
    if not source.properties:
        raise InputError("nothing to check: give --property or --property_file")
    if source.evidence and settings.values and any(prop.optimum for prop in source.properties):
        raise InputError(
            "a state's min or max says nothing of the environment; "
            f"--model={source.evidence.run / 'model'} gives the bare model's"
        )
    import_quietly("tensorflow")
    from verification.io import answers, tables
    from verification.mdp import Mdp
    from verification.solvers.watch import watching
    from verification.statistical import claims

    if isinstance(source.alone, Mdp):  # compiling does not count against --max_seconds
        import verification.checker  # noqa: F401
    with watching(settings.max_seconds, _say) as watch:
        results, entries = _answer(settings, source, watch)
        if settings.witnesses or settings.counterexamples:
            _add_paths(settings, source, entries, watch)
    if settings.scheduler and watch.stopped:
        _say("warning: the check was stopped, so no scheduler is written")
    elif settings.scheduler:
        answers.write_schedulers(Path(settings.scheduler), source, results)
    if settings.values:
        answers.write_values(Path(settings.values), source, results)
    if settings.json:
        print(json.dumps(entries, indent=1, allow_nan=False))
    else:
        print(tables.format_table(entries), *answers.path_lines(entries), sep="\n")
    for warning in answers.warnings(source, entries, settings.precision, watch):
        _say(f"warning: {warning}")
    return command.INTERRUPTED if watch.interrupted else claims.exit_status(entries)


def _check_outputs(settings: Settings) -> None:
    """A table that this command wrote earlier is replaced without --overwrite."""
    outputs = [Path(name) for name in (settings.values, settings.scheduler) if name]
    for output in outputs:
        import_quietly("tensorflow")
        from verification.io.answers import HEADERS
        from verification.io.outputs import begins_with, check_named_output

        if begins_with(output, HEADERS):
            settings.check_output(output, overwrite=True)
        else:
            inputs = [settings.model, *settings.property_files]
            check_named_output(output, inputs, settings.overwrite)
        if output.suffix.lower() != ".csv":
            raise InputError(f"{output}: the name must end in .csv")
    if len({output.resolve() for output in outputs}) < len(outputs):
        raise InputError("--values and --scheduler name the same file")


def _answer(settings: Settings, source: ModelInput, watch: Watch) -> tuple[list, list[dict]]:
    """The checker's results, where they are needed, and the entries to print."""
    from verification.io import answers
    from verification.solvers.checking import check
    from verification.statistical import claims

    options, results = {"discount": settings.discount, "precision": settings.precision}, []
    if settings.values or settings.scheduler or not source.evidence:
        for prop in source.properties:
            watch.subject = f"{prop.text}: "
            results.append(check(source.model_of(prop), prop, **options))
    watch.subject = ""
    if not source.evidence:
        return results, list(map(answers.entry, source.properties, results, strict=True))
    return results, claims.answer(
        source.evidence, source.properties, deployed=settings.deployed, **options
    )


def _add_paths(settings: Settings, source: ModelInput, entries: list[dict], watch: Watch) -> None:
    """Paths follow the optimal scheduler, which a check that was stopped has not found."""
    from verification.io import answers

    for prop, entry in zip(source.properties, entries, strict=True):
        asked = settings.witnesses, settings.counterexamples, source.evidence
        found = {} if watch.should_stop() else answers.paths(source.model_of(prop), prop, *asked)
        if watch.stopped:
            _say(f"warning: the check was stopped, so {prop.text} has no paths")
        else:
            entry |= found


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def main(argv: Sequence[str] | None = None) -> int:
    return command.run(__doc__, Settings, run, argv)


if __name__ == "__main__":
    sys.exit(main())
