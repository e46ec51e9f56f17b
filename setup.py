import re
from pathlib import Path

from setuptools import find_packages, setup

HERE = Path(__file__).parent
PACKAGES = ("wae_support", "verification", "policies", "reinforcement_learning", "wae_mdp")
COMMANDS = {
    "train": "wae_mdp.train",
    "check": "verification.check",
    "export": "verification.export",
    "bisimulation": "verification.bisimulation",
    "aggregate": "verification.aggregate",
    "certify": "wae_mdp.certify",
    "compare": "wae_mdp.compare",
    "falsify": "wae_mdp.falsify",
    "shield": "wae_mdp.shield",
    "sweep": "wae_mdp.sweep",
    "replay": "wae_mdp.replay",
    "train-teacher": "reinforcement_learning.train_teacher",
}
EXTRAS = {
    "gymnasium": ["gymnasium>=1.4"],
    "onnx": ["onnxruntime>=1.32", "onnx>=1.24"],
    "envpool": ["envpool>=1.4", "gymnasium>=1.4"],
    "dmc": ["dm-control>=1.0.54", "av>=19"],
    "ray": ["ray[tune]>=2.61", "optuna>=5.1", "matplotlib>=3.11"],
    "benchmarks": ["matplotlib>=3.11", "stormpy>=2", "pydsmc>=0.3.9", "psutil>=7"],
}
EXTRAS["test"] = [
    *(requirement for name, extra in EXTRAS.items() if name != "envpool" for requirement in extra),
    "pytest>=9.2",
    "pytest-xdist>=3.9",
    "hypothesis>=6.179",
    "ruff~=0.17.9",
    "mypy~=2.5.0",
]

setup(
    name="wae-mdp",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "wae_mdp/__init__.py").read_text())[0],
    description="Distil an RL policy into a small latent MDP, model-check it, and certify it",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires="==3.14.*",  # TensorFlow has no build for a later one
    packages=[*find_packages(include=[f"{name}*" for name in PACKAGES]), "wae_support.flags"],
    package_dir={"wae_support.flags": "flags"},
    package_data={
        "policies": ["teachers/**/*"],
        "wae_support.flags": ["**/*.flags", "**/*.space"],
        "wae_mdp.report": ["templates/*"],
    },
    install_requires=[
        "tensorflow~=2.22.1",
        "tf-keras~=2.22.0",  # Keras 2, which TensorFlow Probability and TF-Agents are built on
        "tensorboard>=2.22",
        "tensorflow-probability~=0.25.0",
        "tf-agents==0.19.0",
        "gym==0.23.0",  # the last whose interface TF-Agents knows
        "pygame-ce>=2.5.9",
        "box2d-py>=2.3.8",
        "numpy>=2.5",
        "absl-py>=2.5",
        "dm-tree>=0.1.10",
        "h5py>=3.15",
        "protobuf>=7",
        "scipy>=1.18",
        "POT~=0.9.7",  # we call its compiled solver, which a later series may change
        "numba>=0.68",
        "lark>=1.3",
        "tqdm>=4.70",
        "jinja2>=3.1",
        "pyyaml>=6",
        "filelock>=4.7",
    ],
    extras_require=EXTRAS,
    entry_points={
        "console_scripts": [f"wae-mdp-{name} = {module}:main" for name, module in COMMANDS.items()],
        "gym.envs": ["__root__ = reinforcement_learning.tasks.promotion:plug_in"],
    },
)
