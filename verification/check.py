"""Checks properties, in PRISM's syntax, on a run folder or a model file.

  python -m verification.check --model=RUN_OR_FILE --property='P=? [F "goal"]'

Exit status: 0 done, 1 a threshold is violated, 2 bad input, 3 a threshold is undecided.
"""

import dataclasses
import json
import sys
from pathlib import Path

from wae_support import command
from wae_support.errors import InputError
from wae_support.quiet import import_quietly
from wae_support.settings import Checked, setting


@dataclasses.dataclass(frozen=True)
class Settings(Checked):
    model: str = setting("", "A run folder, its model/ folder, or a file in Storm's DRN format.")
    properties: tuple[str, ...] = setting(
        (),
        "A property; repeat for more. On a run, the default is its certificate's.",
        flag="property",
    )
    property_file: str = setting("", "A file of properties, as PRISM and Storm read it.")
    discount: float = setting(
        1.0, "For P: a path counts discount^t if it reaches its goal at step t.", low=1e-6, high=1
    )
    precision: float = setting(
        1e-6, "The width of each interval; relative for values above 1.", low=1e-12, high=1
    )
    deployed: str | None = setting(
        None, "On a run: the deployed policy whose episodes give `real`."
    )
    json: bool = setting(False, "Print a JSON list, one entry a property, and nothing else.")
    witnesses: int = setting(0, "Show the N likeliest paths that satisfy each P.", low=0, high=1000)
    counterexamples: int = setting(
        0, "Show the N likeliest paths that break each P's formula.", low=0, high=1000
    )
    values: str = setting("", "Write every state's interval to this CSV file.")
    scheduler: str = setting("", "Write the schedulers for min and max to this CSV file.")


def run(settings: Settings) -> int:
    from verification.sources import load_source

    if not settings.model:
        raise InputError("--model is needed: a run folder or a DRN file")
    outputs = [Path(name) for name in (settings.values, settings.scheduler) if name]
    inputs = [Path(name) for name in (settings.model, settings.property_file) if name]
    for output in outputs:
        if output.is_dir() or not output.parent.is_dir():
            raise InputError(f"{output}: not a file in a folder that exists")
        if [path.resolve() for path in inputs + outputs].count(output.resolve()) > 1:
            raise InputError(f"{output}: another flag names this file too")
    source = load_source(inputs[0], settings.properties, inputs[1] if inputs[1:] else None)
    if not source.properties:
        raise InputError("nothing to check: give --property or --property_file")
    if settings.deployed and not source.run:
        raise InputError("--deployed needs a run folder with its episodes")
    import_quietly("tensorflow")
    from verification import answers, claims

    options = {"discount": settings.discount, "precision": settings.precision}
    results = []
    if outputs or not source.run:
        results = [answers.check(source.model, prop, **options) for prop in source.properties]
    if source.run:
        entries = claims.answer(
            source.run, source.model, source.properties, deployed=settings.deployed, **options
        )
    else:
        entries = list(map(answers.entry, source.properties, results))
    for prop, entry in zip(source.properties, entries, strict=True):
        entry |= answers.paths(source.model, prop, settings.witnesses, settings.counterexamples)
    if settings.scheduler:
        answers.write_schedulers(Path(settings.scheduler), source, results)
    if settings.values:
        answers.write_values(Path(settings.values), source, results)
    if settings.json:
        print(json.dumps(entries, indent=1, allow_nan=False))
    else:
        print(claims.format_table(entries), *answers.path_lines(entries), sep="\n")
    for warning in answers.warnings(source.model, entries, settings.precision):
        print(f"warning: {warning}", file=sys.stderr)
    return claims.exit_status(entries)


def main() -> int:
    return command.run(__doc__, Settings, run)


if __name__ == "__main__":
    sys.exit(main())
