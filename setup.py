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
    "gymnasium": ["gymnasium>=1.0"],
    "onnx": ["onnxruntime>=1.17", "onnx>=1.15"],
    "envpool": ["envpool>=0.8", "gymnasium>=1.0"],
    "dmc": ["dm-control>=1.0.20", "av>=12"],
    "ray": ["ray[tune]>=2.50", "pyarrow<20", "optuna>=4", "matplotlib>=3.8"],
    "benchmarks": ["matplotlib>=3.8", "stormpy>=2", "pydsmc>=0.3", "psutil>=5"],
}
EXTRAS["test"] = [
    *(requirement for name, extra in EXTRAS.items() if name != "envpool" for requirement in extra),
    "pytest>=8",
    "pytest-xdist>=3.8",
    "hypothesis>=6",
    "psutil>=5",
    "ruff~=0.17.8",
    "mypy~=1.10.1",
]

setup(
    name="wae-mdp",
    version=re.findall(r'__version__ = "(.+)"', (HERE / "wae_mdp/__init__.py").read_text())[0],
    description="Distil an RL policy into a small latent MDP, model-check it, and certify it",
    long_description=(HERE / "README.md").read_text(encoding="utf-8"),
    long_description_content_type="text/markdown",
    python_requires="==3.11.*",
    packages=[*find_packages(include=[f"{name}*" for name in PACKAGES]), "wae_support.flags"],
    package_dir={"wae_support.flags": "flags"},
    package_data={
        "policies": ["teachers/**/*"],
        "wae_support.flags": ["**/*.flags", "**/*.space"],
        "wae_mdp.report": ["templates/*"],
    },
    install_requires=[
        "tensorflow~=2.15.1",
        "tensorflow-probability~=0.23.0",
        "tf-agents==0.19.0",
        "gym==0.23.0",
        "numpy>=1.26,<2",
        "absl-py>=2",
        "box2d>=2.3.10",
        "dm-tree>=0.1.8",
        "h5py>=3",
        "protobuf>=3.20",
        "scipy>=1.12",
        "POT~=0.9.5",  # we call its compiled solver, which a later series may change
        "numba>=0.59",
        "lark>=1.1",
        "typing-extensions>=4.5",
        "tqdm>=4.66",
        "jinja2>=3.1",
        "pyyaml>=6",
        "filelock>=3.13",
        "setuptools<80",  # TensorBoard 2.15 imports pkg_resources
    ],
    extras_require=EXTRAS,
    entry_points={
        "console_scripts": [f"wae-mdp-{name} = {module}:main" for name, module in COMMANDS.items()]
    },
)
