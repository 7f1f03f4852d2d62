"""Functions of a library as TensorFlow ops. The first import compiles the op, tf_op.cc."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

from tvmscript.runtime import cpp
from tvmscript.runtime.executable import Function
from tvmscript.runtime.module import Module, load_module
from tvmscript.runtime.registry import register_global_func

try:
    import tensorflow as tf
except ModuleNotFoundError as error:
    message = "tf_op needs TensorFlow: pip install 'tvmscript[tensorflow]'"
    raise ModuleNotFoundError(message, name=error.name) from error

OutputDType: TypeAlias = "tf.DType | str | None"
OutputShape: TypeAlias = "tf.Tensor | Sequence[int | tf.Tensor | None] | None"
# A graph names a library by its contents, so that it finds one that has moved, and no other.
_by_digest: dict[str, Module] = {}


class OpModule:
    """A library whose functions become ops. Opening it also lets saved models that use it run."""

    def __init__(self, lib_path: str | os.PathLike[str]) -> None:
        self.lib_path = os.path.abspath(lib_path)
        self.digest = _digest_of(self.lib_path)
        self.module = _by_digest[self.digest] = load_module(self.lib_path)

    def func(
        self, name: str, output_dtype: OutputDType = None, output_shape: OutputShape = None
    ) -> TensorFunc:
        """The op for a function with one output: its result if it is Relax, else its last argument.

        `output_shape` is a tensor, or a list of ints and scalar tensors; by default, the first
        argument's shape. `output_dtype` is float32 by default.
        """
        return TensorFunc(self, name, output_dtype, output_shape)

    __getitem__ = func


class TensorFunc:
    """Calling it with tensors runs the op, or adds it to the graph that is being built."""

    def __init__(
        self, library: OpModule, name: str, output_dtype: OutputDType, output_shape: OutputShape
    ) -> None:
        library.module.get_function(name)  # A missing one is an error now, not when a graph runs.
        manifest = library.module.manifest
        self._is_for_cpu = manifest.get("device") == "cpu"
        self._output_shape = output_shape
        self._attributes = {
            "output_dtype": tf.as_dtype(output_dtype or "float32"),
            "path": library.lib_path,
            "digest": library.digest,
            "function_name": name,
            "returns_output": manifest.get("functions", {}).get(name, {}).get("kind") == "relax",
        }

    def __call__(self, *args: tf.types.experimental.TensorLike) -> tf.Tensor:
        tensors = [tf.convert_to_tensor(arg) for arg in args]
        shape = self._shape(tensors)
        if not self._is_for_cpu:
            return _ops.tvmscript_call(tensors, shape, **self._attributes)
        with tf.device("/CPU:0"):  # TensorFlow would prefer a GPU, where there is one.
            return _ops.tvmscript_call(tensors, shape, **self._attributes)

    apply = __call__

    def _shape(self, tensors: list[tf.Tensor]) -> tf.Tensor:
        shape = self._output_shape
        if shape is None:
            if not tensors:
                raise ValueError("a function without arguments needs an output_shape")
            return tf.shape(tensors[0], tf.int64)
        if tf.is_tensor(shape):
            return tf.cast(shape, tf.int64)
        dims = [tf.cast(dim, tf.int64) if tf.is_tensor(dim) else dim for dim in shape]
        if any(dim is None for dim in dims):
            raise ValueError(f"output_shape {shape} has an unknown dimension: use tf.shape(x)")
        return tf.convert_to_tensor(dims, tf.int64)


def _digest_of(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@register_global_func("tvmscript.tf_op.find", override=True)
def _find(path: str, digest: str, name: str) -> Function:
    """What a kernel asks before its first run."""
    if digest not in _by_digest:
        if not os.path.isfile(path) or _digest_of(path) != digest:
            raise FileNotFoundError(
                f"the library that this graph was made with is no longer at {path}: "
                "open it with tf_op.OpModule(path) first"
            )
        OpModule(path)
    return _by_digest[digest][name]


def _compiled_op() -> ModuleType:
    version = f"-DTENSORFLOW_RELEASE={tf.__version__}"  # It only tells the cached builds apart.
    # NDEBUG is how TensorFlow itself is built, and its headers differ without it.
    flags = [*tf.sysconfig.get_compile_flags(), "-DNDEBUG", "-O1", "-w", version]
    library = cpp.build(
        "tvmscript_tf_op",
        sources=Path(__file__).with_suffix(".cc"),
        extra_cflags=[*map(cpp.quoted, flags)],
        extra_ldflags=[*map(cpp.quoted, tf.sysconfig.get_link_flags())],
    )
    return tf.load_op_library(library)


_ops = _compiled_op()
