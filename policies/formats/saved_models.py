"""Runs a SavedModel's signature in a session.

A session needs only the graph. `tf.saved_model.load` also rebuilds the Python objects, and fails
on the types that old versions of TF-Agents wrote.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from google.protobuf import text_format  # type: ignore[import-untyped]
from tensorflow.core.protobuf import config_pb2, struct_pb2
from tensorflow.python.saved_model import loader_impl

from policies.formats import tf_graphs
from policies.formats.model import Arrays, Input, Model, State
from policies.formats.model_inputs import is_numbered, natural_order
from policies.spaces.actions import ActionLayout
from wae_support.errors import InputError

# What a TF-Agents policy gets beside the observation: a step in the middle of an episode.
# A recurrent one gets the true step type.
_TIME_STEP = {"step_type": 1, "reward": 0, "discount": 1}
KEEPS_STATE = (
    "is recurrent, and keeps its state in variables that all episodes would share; "
    "make the state an input and an output"
)


def open_saved_model(path: Path, actions: ActionLayout) -> Model:
    if not tf.saved_model.contains_saved_model(str(path)):
        agents = "".join(f"; for an agent, give {file}" for file in sorted(path.glob("*.zip"))[:1])
        raise InputError(f"{path} is no SavedModel: it has no saved_model.pb{agents}")
    loader = loader_impl.SavedModelLoader(str(path))
    meta_graph = loader.get_meta_graph_def_from_tags([tf.saved_model.SERVING])
    signatures = meta_graph.signature_def
    signature = _choose_signature(signatures, path)
    fetches = {name: signature.outputs[name].name for name in sorted(signature.outputs)}
    inputs = [
        _input(name, signature.inputs[name]) for name in sorted(signature.inputs, key=natural_order)
    ]
    bodies = tf_graphs.bodies_behind(meta_graph.graph_def, list(fetches.values()))

    if tf_graphs.changes_variables(bodies):
        raise InputError(f"{path} {KEEPS_STATE}")
    constants, start = {}, signatures.get("get_initial_state")
    if start:  # of TF-Agents
        _check_action_count(path, actions)
        fixed = _TIME_STEP.keys() - ({"step_type"} if start.outputs else set())
        constants = {i: _TIME_STEP[part] for i in inputs if (part := _part(i.name)) in fixed}
        inputs = [i for i in inputs if i not in constants]

    names = [i.name for i in inputs]
    if order := _argument_order(meta_graph, names):
        inputs.sort(key=lambda i: order.index(i.name))

    random = tf_graphs.make_seedable(bodies)
    with tf.Graph().as_default():
        # A negative number of threads runs the graph in the caller's.
        session = tf.compat.v1.Session(
            config=tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1)
        )
        seed = tf_graphs.seeder(session) if random else None
        loader.load(session, [tf.saved_model.SERVING])
    feeds = [signature.inputs[i.name].name for i in (*inputs, *constants)]
    call = fast_call(session, feeds, list(fetches.values()))

    def run(feed: Arrays) -> Arrays:
        arrays = [feed[i.name] for i in inputs]
        arrays += [np.full(arrays[0].shape[:1], value, i.dtype) for i, value in constants.items()]
        return dict(zip(fetches, map(np.asarray, call(*arrays)), strict=True))

    states = _states(session, start, names, list(fetches)) if start and start.outputs else ()
    carried = {state.input for state in states}
    observed = [name for name in names if name not in carried and _part(name) != "step_type"]
    return Model(inputs, run, seed, bool(order) or is_numbered(observed), states)


def fast_call(session: Any, feeds: list[str], fetches: list[str]) -> Callable[..., list[Any]]:
    """A private form of `session.run`, without checks that cost more than a small network."""
    options = config_pb2.CallableOptions(feed=feeds, fetch=fetches)
    return session._make_callable_from_options(options)


def _states(session: Any, start: Any, inputs: list[str], outputs: list[str]) -> tuple[State, ...]:
    """Those of a TF-Agents policy, whose signature `start` gives their initial values."""
    fetches = {name: tensor.name for name, tensor in start.outputs.items()}
    initial = session.run(fetches, {size.name: 1 for size in start.inputs.values()})

    def find(name: str, names: list[str], *nests: str) -> str:
        """A state that is one tensor has no name of its own within its nest."""
        paths = [*(f"{nest}/{name}" for nest in nests), name, *nests]
        return next(path for path in paths if path in names)

    return tuple(
        State(find(name, inputs, "1", "policy_state"), find(name, outputs, "state"), value)
        for name, value in sorted(initial.items())
    )


def _choose_signature(signatures: Any, path: Path) -> Any:
    names = sorted(name for name in signatures if not name.startswith("__"))
    usual = [name for name in ("action", "serving_default", "serve") if name in names]
    if not usual and len(names) != 1:
        raise InputError(
            f"{path} needs a signature named action or serving_default; "
            f"it has {', '.join(names) or 'none'}"
        )
    return signatures[(usual or names)[0]]


def _input(name: str, tensor: Any) -> Input:
    shape = tuple(None if axis.size < 0 else axis.size for axis in tensor.tensor_shape.dim)
    return Input(name, shape, np.dtype(tf.as_dtype(tensor.dtype).as_numpy_dtype))


def _argument_order(meta_graph: Any, names: list[str]) -> list[str] | None:
    """A signature's inputs are keywords. The function that it wraps may take them by position."""

    def positional(value: Any) -> list[str]:
        if value.HasField("tensor_spec_value"):
            return [value.tensor_spec_value.name]
        fields = [field.value for field in value.named_tuple_value.values]
        parts = [*value.tuple_value.values, *value.list_value.values, *fields]
        return [name for part in parts for name in positional(part)]

    functions = meta_graph.object_graph_def.concrete_functions.values()
    arguments = (positional(function.canonicalized_input_signature) for function in functions)
    orders = {tuple(name for name in given if name in names) for given in arguments}
    whole = [list(order) for order in orders if sorted(order) == sorted(names)]
    return whole[0] if len(whole) == 1 else None


def _part(name: str) -> str:
    """The field of the time step that a TF-Agents input belongs to."""
    return name.removeprefix("0/").removeprefix("time_step/").partition("/")[0]


def _check_action_count(path: Path, actions: ActionLayout) -> None:
    file = path / "policy_specs.pbtxt"
    if not file.exists():
        return
    specs = text_format.Parse(file.read_text(encoding="utf-8"), struct_pb2.StructuredValue())
    for field in specs.dict_value.fields["collect_data_spec"].named_tuple_value.values:
        if field.key == "action" and field.value.HasField("bounded_tensor_spec_value"):
            highest = tf.make_ndarray(field.value.bounded_tensor_spec_value.maximum)
            count = int(highest.max()) + 1 if highest.dtype.kind in "iu" else 0
            if count != actions.count:
                theirs, ours = (f"{n or 'continuous'} actions" for n in (count, actions.count))
                raise InputError(f"the teacher has {theirs}, but the environment has {ours}")
