"""Writes a linear controller for gymnasium's CartPole-v1 as an ONNX teacher.

python examples/cartpole_onnx.py cartpole.onnx
"""

import sys

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

GAINS = np.array([0.1, 0.3, 3.0, 1.0], np.float32)  # on x, its speed, the angle and its speed


def controller() -> onnx.ModelProto:
    """Observations [B, 4] -> scores [B, 2] of pushing left and right."""
    graph = helper.make_graph(
        nodes=[helper.make_node("MatMul", ["observation", "weights"], ["scores"])],
        name="cartpole",
        inputs=[helper.make_tensor_value_info("observation", TensorProto.FLOAT, ["batch", 4])],
        outputs=[helper.make_tensor_value_info("scores", TensorProto.FLOAT, ["batch", 2])],
        initializer=[numpy_helper.from_array(np.stack([-GAINS, GAINS], axis=1), "weights")],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


if __name__ == "__main__":
    onnx.save(controller(), sys.argv[1])
