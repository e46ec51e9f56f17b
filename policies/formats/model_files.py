"""Opens TensorFlow's and ONNX's files. None of them gets to run Python code."""

import json
import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tensorflow as tf
import tf_keras

from policies.formats.model import Arrays, Input, Model
from policies.formats.model_inputs import is_numbered, natural_order
from policies.formats.saved_models import KEEPS_STATE, open_saved_model
from policies.spaces.actions import ActionLayout
from wae_support.errors import InputError, describe
from wae_support.importing import import_extra

_ONNX_TYPES = {"float": "float32", "double": "float64", "string": "object"}
_KERAS_ADVICE = "write a SavedModel with model.export(folder), and give that folder"


def open_model(path: Path, actions: ActionLayout) -> Model:
    suffix = path.suffix.lower()
    try:
        if path.is_dir():
            return open_saved_model(path, actions)
        if suffix == ".onnx":
            return _open_onnx(path)
        if suffix in (".keras", ".h5", ".hdf5"):
            return _open_keras(path)
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"cannot load the teacher {path}: {describe(error):.300}") from error
    raise InputError(
        f"{path}: a teacher is a SavedModel folder, a .keras, .h5 or .onnx file, a "
        "Stable-Baselines3 .zip, a PyTorch .pt, .pth or .pt2 file, or module:function"
    )


def _open_onnx(path: Path) -> Model:
    runtime = import_extra("onnxruntime", "onnx")
    runtime.set_seed(0)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = runtime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    inputs = []
    for given in session.get_inputs():
        kind = given.type.removeprefix("tensor(").removesuffix(")")
        shape = tuple(size if isinstance(size, int) else None for size in given.shape)
        inputs.append(Input(given.name, shape, np.dtype(_ONNX_TYPES.get(kind, kind))))
    names = [output.name for output in session.get_outputs() if output.type.startswith("tensor")]
    from_rllib = any(given.name == "state_ins" for given in inputs)
    unread = {i.name: np.zeros(1, i.dtype) for i in inputs if i.name == "state_ins"}
    if unread and _only_passes_on(path, "state_ins", "state_outs"):  # RLlib's, with no memory
        inputs = [given for given in inputs if given.name not in unread]
        names = [name for name in names if name != "state_outs"]

    def run(feed: Arrays) -> Arrays:
        return dict(zip(names, session.run(names, unread | feed), strict=True))

    return Model(inputs, run, unit_actions=from_rllib)  # its default, normalize_actions=True


def _only_passes_on(path: Path, source: str, target: str) -> bool:
    nodes = import_extra("onnx", "onnx").load(path, load_external_data=False).graph.node
    return all(list(n.output) == [target] for n in nodes if {source, target} & set(n.input))


def _open_keras(path: Path) -> Model:
    if _has_lambda(path):
        raise InputError(f"{path} holds Python code in a Lambda layer; {_KERAS_ADVICE}")
    try:
        model = tf_keras.models.load_model(path, compile=False, safe_mode=True)
    except Exception as error:
        raise InputError(
            f"Keras 2 cannot load {path} ({describe(error):.150}); {_KERAS_ADVICE}"
        ) from error
    if any(isinstance(layer, tf_keras.layers.RNN) and layer.stateful for layer in model.submodules):
        raise InputError(f"{path} {KEEPS_STATE}")
    keyed = isinstance(model.input, dict)
    names = sorted(model.input, key=natural_order) if keyed else model.input_names
    given = [model.input[name] for name in names] if keyed else model.inputs
    inputs = [
        Input(name, tuple(tensor.shape), np.dtype(tensor.dtype.name))
        for name, tensor in zip(names, given, strict=True)
    ]

    @tf.function(input_signature=[{i.name: tf.TensorSpec(i.shape, i.dtype) for i in inputs}])
    def call(feed: dict[str, tf.Tensor]) -> Any:
        if not keyed:
            feed = tf.nest.pack_sequence_as(model.input, [feed[name] for name in names])
        outputs = model(feed, training=False)
        if isinstance(outputs, dict):
            return outputs
        return dict(zip(model.output_names, tf.nest.flatten(outputs), strict=True))

    def run(feed: Arrays) -> Arrays:
        return {name: tensor.numpy() for name, tensor in call(feed).items()}

    return Model(inputs, run, ordered=not keyed or is_numbered(names))


def _has_lambda(path: Path) -> bool:
    """Keras' safe mode does not cover HDF5, whatever the file is named, so look first."""
    if not h5py.is_hdf5(path):
        return False
    with h5py.File(path) as file:
        config = json.dumps(json.loads(file.attrs.get("model_config", "{}")))
    return bool(re.search(r'"class_name": "([^"]*>)?Lambda"', config))
