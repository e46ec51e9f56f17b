"""Exports the deterministic policy of a Stable-Baselines3 model as an ONNX teacher.

python examples/sb3_to_onnx.py PPO model.zip teacher.onnx

Run it where the model was trained: it needs stable-baselines3 and onnx, and not wae-mdp.
"""

import sys

import gymnasium
import stable_baselines3
import torch


class Teacher(torch.nn.Module):
    """`model.predict(observation, deterministic=True)`, with one input for each key of a Dict."""

    def __init__(self, policy: torch.nn.Module, keys: list[str] | None) -> None:
        super().__init__()
        self.policy, self.keys = policy, keys

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        observation = dict(zip(self.keys, inputs, strict=True)) if self.keys else inputs[0]
        action = self.policy._predict(observation, deterministic=True)
        space = self.policy.action_space
        if isinstance(space, gymnasium.spaces.Box) and self.policy.squash_output:
            low, high = torch.tensor(space.low), torch.tensor(space.high)
            action = low + (action.reshape(-1, *space.shape) + 1) / 2 * (high - low)
        return action


def export(algorithm: str, source: str, target: str) -> None:
    policy = getattr(stable_baselines3, algorithm.upper()).load(source, device="cpu").policy
    space = policy.observation_space
    keyed = isinstance(space, gymnasium.spaces.Dict)
    parts = dict(space.spaces) if keyed else {"observation": space}
    torch.onnx.export(
        Teacher(policy, list(parts) if keyed else None).eval(),
        tuple(torch.as_tensor(part.sample())[None] for part in parts.values()),
        target,
        input_names=list(parts),
        output_names=["action"],
        dynamic_axes={name: {0: "batch"} for name in [*parts, "action"]},
        opset_version=17,
        dynamo=False,
    )


if __name__ == "__main__":
    export(*sys.argv[1:])
