import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PYTHON = os.environ.get("WAE_MDP_TEST_PYTHON")  # with stable-baselines3
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("benchmarks/*.md"))]


@pytest.mark.skipif(not PYTHON, reason="needs WAE_MDP_TEST_PYTHON")
def test_the_tutorial_runs_as_it_stands(tmp_path):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.S)
    for name in ("train.py", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-e", "-c", "".join(blocks)],
        cwd=tmp_path,
        env=os.environ | {"PATH": path, "PYTHONPATH": str(ROOT), "SB3_PYTHON": PYTHON},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "PPO with VecNormalize from ppo_vecnormalize.pkl" in done.stdout + done.stderr
    assert "VIOLATED" in done.stdout and "python -m wae_mdp.replay" in done.stdout
    assert not re.search("tensorflow|cuda|warn|unmaintained", done.stderr, re.I)
    claim = json.loads((tmp_path / "runs/verdict.json").read_text())[0]
    assert (claim["verdict"], claim["teacher"]["episodes"]) == ("holds", 300)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    targets = re.findall(r"\]\((?!http)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
