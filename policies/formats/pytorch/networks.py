"""Runs a TorchScript module, a torch.export program or a pickled module on arrays."""

from __future__ import annotations

import inspect
import warnings
import zipfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.jit._serialization import load as load_script  # no longer public from 2.16 on

from policies.formats.pytorch.failures import reported
from wae_support.errors import InputError

BUFFER = "buffer:"  # starts the name of a state that the module keeps in itself
# A program whose batch has a limit below MAX_BATCH always gets that many rows, or FIXED_BATCH.
MAX_BATCH, FIXED_BATCH = 2**20, 256


class Network:
    """Each tensor among the arguments and results has a name: its argument's, or its path."""

    def __init__(self, path: str) -> None:
        torch.set_num_threads(1)
        self._program = None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            entries = _entries(path)
            if "constants.pkl" in entries:
                self._module = load_script(path, map_location="cpu").eval()
            elif entries & {"archive_format", "serialized_exported_program.json"}:
                self._program = torch.export.load(path)
                self._module = self._program.module()
            else:
                self._module = _whole_module(path).eval()
        self._initial = {BUFFER + name: x.clone() for name, x in self._module.named_buffers()}
        self._kept: list[str] = []
        self._parameters = _parameters(self._module)
        self._example = self._program and _by_argument(self._program, list(self._parameters))

    def inputs(self) -> list[tuple[str, tuple[int | None, ...], str]] | None:
        """The name, shape and type of each, if the file records them."""
        if not self._program:
            return None
        given = self._program.graph_signature.user_inputs
        traced = [x.meta.get("val") for x in self._program.graph.nodes if x.name in given]
        shapes = [x.shape for x in traced if isinstance(x, torch.Tensor)]
        ranges = self._program.range_constraints.items()
        sizes = {str(n): min(int(x.upper), FIXED_BATCH) for n, x in ranges if x.upper < MAX_BATCH}

        def size(axis: Any) -> int | None:
            return axis if isinstance(axis, int) else sizes.get(str(axis))

        return [
            (name, tuple(map(size, shape)), x.detach().numpy().dtype.name)
            for (name, x), shape in zip(_tensors(self._example), shapes)
        ]

    def arguments(self) -> list[str]:
        """Those of `forward`, without its options."""
        return [name for name, is_option in self._parameters.items() if not is_option]

    def precision(self) -> str:
        return next((x.detach().numpy().dtype.name for x in self._module.parameters()), "float32")

    def probe(self, feed: dict[str, np.ndarray]) -> tuple[bool, dict[str, np.ndarray]]:
        """Whether a call draws random numbers, and the initial value of each buffer it changes."""
        generator = torch.get_rng_state()
        self.run(feed)
        now = dict(self._buffers())
        self._kept = [name for name, x in self._initial.items() if not torch.equal(x, now[name])]
        is_random = not torch.equal(generator, torch.get_rng_state())
        return is_random, {name: self._initial[name].numpy() for name in self._kept}

    def run(self, feed: dict[str, np.ndarray], seed: int | None = None) -> dict[str, np.ndarray]:
        tensors = {name: torch.tensor(array) for name, array in feed.items()}
        for name in self._kept:
            owner, _, attribute = name[len(BUFFER) :].rpartition(".")
            setattr(dict(self._module.named_modules())[owner], attribute, tensors.pop(name))
        if seed is not None:
            torch.default_generator.manual_seed(seed)
        with torch.no_grad(), reported("the teacher failed"):
            result = self._call(tensors)
        outputs = dict(_tensors(result if _is_named(result) else {"output": result}))
        outputs.update((name, x) for name, x in self._buffers() if name in self._kept)
        return {name: x.detach().numpy().copy() for name, x in outputs.items()}

    def _call(self, tensors: dict[str, Any]) -> Any:
        if self._program:
            given = _filled(self._example, tensors)
            keywords = {name: given.pop(name) for name in self._program.example_inputs[1]}
            return self._module(*given.values(), **keywords)
        given = {}
        for name, tensor in tensors.items():
            argument, _, key = name.partition("/")
            given[argument] = {**given.get(argument, {}), key: tensor} if key else tensor
        if self._parameters.get("deterministic"):
            given["deterministic"] = True
        return self._module(**given)

    def _buffers(self) -> Iterator[tuple[str, Any]]:
        named = self._module.named_buffers() if self._initial else ()
        return ((BUFFER + name, x) for name, x in named)


def _entries(path: str) -> set[str]:
    """The names at the top of PyTorch's archive, which may have one folder around them."""
    if not zipfile.is_zipfile(path):
        return set()
    with zipfile.ZipFile(path) as archive:
        return {name.split("/", 1)[-1] for name in archive.namelist()}


def _whole_module(path: str) -> Any:
    module = torch.load(path, map_location="cpu", weights_only=False)
    if not isinstance(module, torch.nn.Module):
        raise InputError(
            f"{path} holds weights without their network, as a state_dict does; load them into "
            "the model, and save that with torch.export.save"
        )
    return module


def _parameters(module: Any) -> dict[str, bool]:
    """Whether each is an option with a plain default. A default of None may hide a state."""
    if isinstance(module, torch.jit.ScriptModule):
        defaults = {x.name: x.default_value for x in module.forward.schema.arguments[1:]}
    else:
        defaults = {n: x.default for n, x in inspect.signature(module.forward).parameters.items()}
    return {name: isinstance(x, (bool, int, float, str)) for name, x in defaults.items()}


def _by_argument(program: Any, names: list[str]) -> dict[str, Any]:
    positional, keywords = program.example_inputs
    return {**dict(zip(names, positional)), **keywords}


def _is_named(nest: Any) -> bool:
    return isinstance(nest, dict) or hasattr(nest, "_asdict")


def _items(nest: Any) -> list[tuple[Any, Any]]:
    if _is_named(nest):
        return list((nest if isinstance(nest, dict) else nest._asdict()).items())
    return list(enumerate(nest)) if isinstance(nest, (tuple, list)) else []


def _tensors(nest: Any, above: str = "") -> Iterator[tuple[str, Any]]:
    for key, part in _items(nest):
        if isinstance(part, torch.Tensor):
            yield f"{above}{key}", part
        yield from _tensors(part, f"{above}{key}/")


def _filled(nest: Any, tensors: dict[str, Any], above: str = "") -> Any:
    """The nest, with the tensors of those names in place of its own."""
    if isinstance(nest, torch.Tensor):
        return tensors[above[:-1]]
    parts = {key: _filled(part, tensors, f"{above}{key}/") for key, part in _items(nest)}
    if not parts:
        return nest
    if isinstance(nest, dict):
        return type(nest)(parts)
    return type(nest)(**parts) if _is_named(nest) else type(nest)(parts.values())
