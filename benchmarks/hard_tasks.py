"""Distils Hopper, and MiniGrid from pixels, with the general defaults, and fills hard_tasks.md.

    python -m benchmarks.hard_tasks HOPPER.onnx [NAME ...]

A run whose figures are already in runs/hard_tasks is not made again.
"""

import json
import sys

from benchmarks.pages import ROOT, fill, table
from benchmarks.timing import measure

WORK = ROOT / "runs/hard_tasks"
ENDS = '--property=P=? [F "terminated"]'
HOPPER = ["--env_name=Hopper-v4", ENDS]
DOOR_KEY = ["--env_name=PixelDoorKey-v0", ENDS]
DOOR_KEY += ["--import_module=benchmarks.door_key", "--policy_path=benchmarks.door_key:rule"]
BRIEF = ["--fit_episodes=30", "--episodes=200"]  # these leave the trained policy as it is
RUNS = {
    "hopper-1": [*HOPPER, "--seed=1"],
    "hopper-2-brief": [*HOPPER, "--seed=2", *BRIEF],
    "hopper-3-brief": [*HOPPER, "--seed=3", *BRIEF],
    "door-key-1": [*DOOR_KEY, "--seed=1"],
    "door-key-8x8": [*DOOR_KEY, '--env_kwargs={"size": 8}', "--seed=1"],
}
HEADER = ["run", "return", "teacher's", "share", "terminated", "teacher's", "steps", "bits"]
HEADER += ["states", "seconds", "GB"]


def make(name: str, hopper: str) -> None:
    teacher = [f"--policy_path={hopper}"] * name.startswith("hopper")
    command = [sys.executable, "train.py", *RUNS[name], *teacher, f"--save_dir={WORK / name}"]
    measured = measure([*command, "--overwrite"], WORK / f"{name}.log")
    assert measured["status"] == 0, f"see {name}.log"
    (WORK / f"{name}.json").write_text(json.dumps(measured))


def row(name: str) -> list[str]:
    measured, certificate, training = (
        json.loads((WORK / path).read_text())
        for path in (f"{name}.json", f"{name}/certificate.json", f"{name}/training.json")
    )
    returns = [certificate["quantities"][key]["estimate"] for key in ("return", "teacher_return")]
    endings = [certificate["claims"][0][key] for key in ("real", "teacher")]
    return [
        name,
        *(f"{value:.4g}" for value in returns),
        f"{returns[0] / returns[1]:.1%}",
        *(f"{part['estimate'] * part['episodes']:.0f} of {part['episodes']}" for part in endings),
        f"{training['training']['step']:,}",
        *(f"{certificate['model'][key]:,}" for key in ("bits", "states")),
        f"{measured['seconds']:.0f}",
        f"{measured['gigabytes']:.1f}",
    ]


def is_made(name: str) -> bool:
    return (WORK / f"{name}.json").exists()


def main(hopper: str, *names: str) -> None:
    WORK.mkdir(parents=True, exist_ok=True)
    for name in names or RUNS:
        if not is_made(name):
            make(name, hopper)
    rows = map(row, filter(is_made, RUNS))
    fill(ROOT / "benchmarks/hard_tasks.md", {"runs": table(HEADER, rows)})


if __name__ == "__main__":
    main(*sys.argv[1:])
