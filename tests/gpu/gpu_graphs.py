"""Finding, without a GPU, the operations that a GPU could not run.

TensorFlow's wheel for Linux lists its GPU kernels, and XLA's, whether or not there is a card.
"""

import contextlib
from dataclasses import dataclass, field
from functools import cache
from unittest import mock

import tensorflow as tf
from tensorflow.python.distribute import mirrored_strategy
from tensorflow.python.eager import context
from tensorflow.python.framework import kernels

HAS_REGISTRY = tf.test.is_built_with_cuda()

INT32, STRING = tf.int32.as_datatype_enum, tf.string.as_datatype_enum


@dataclass
class Findings:
    """What the graphs that were looked at hold."""

    faults: set[str] = field(default_factory=set)
    operations: set[str] = field(default_factory=set)
    used_xla: bool = False
    visited: set[tuple[str, bool]] = field(default_factory=set, repr=False)

    def visit(self, name, in_xla=False):
        """Look at a traced function, and at every function, loop body and branch below it."""
        if (name, in_xla) in self.visited:
            return
        self.visited.add((name, in_xla))
        function = context.context().get_function_def(name)
        in_xla = in_xla or _asks_for_xla(function)
        self.used_xla |= in_xla
        for node in function.node_def:
            if context.context().has_function(node.op):
                self.visit(node.op, in_xla)
                continue
            self.operations.add(node.op)
            if fault := _fault(node, in_xla):
                self.faults.add(f"{fault}: {node.name}")
            for value in node.attr.values():
                for called in (value.func, *value.list.func):
                    if called.name:
                        self.visit(called.name, in_xla or _asks_for_xla(node))


@contextlib.contextmanager
def watching_graphs():
    """Yield the `Findings` of every graph that runs in the block.

    The functions of `tf.data` are not among them: they run on the host on any machine.
    """
    _register_xla_kernels()
    findings, call = Findings(), context.Context.call_function

    def watched(self, name, *args, **kwargs):
        outputs = call(self, name, *args, **kwargs)
        findings.visit(tf.compat.as_str(name))
        return outputs

    # MirroredStrategy has a way round for int32, which a cluster of workers lacks.
    as_workers_do = mock.patch.object(
        mirrored_strategy.MirroredExtended,
        "_get_cross_device_ops",
        lambda extended, value: extended._collective_ops,
    )
    with mock.patch.object(context.Context, "call_function", watched), as_workers_do:
        yield findings


def findings_of(function):
    """The `Findings` of a function that is traced and not run."""
    _register_xla_kernels()
    traced = tf.function(function, autograph=False).get_concrete_function()
    findings = Findings()
    findings.visit(tf.compat.as_str(traced.name))
    return findings


def _asks_for_xla(proto):
    return "_XlaMustCompile" in proto.attr and proto.attr["_XlaMustCompile"].b


def _fault(node, in_xla):
    types = {name: value.type for name, value in node.attr.items() if value.type}
    if node.op.startswith("CollectiveReduce") and types["T"] == INT32:
        return "Workers with GPUs cannot add up int32"  # the kernel is listed, and refuses it
    if node.op == "Const" and types["dtype"] == STRING:
        return None  # the message of an assertion, which stays on the host
    if node.op == "PyFunc" and not in_xla:
        return None  # NumPy code, which is meant to run on the host
    if in_xla and ("Variable" in node.op or "Resource" in node.op) and types.get("dtype") == INT32:
        return "An int32 variable lies on the host, where XLA on a GPU cannot reach it"
    if HAS_REGISTRY and not any(_fits(kernel, node) for kernel in _kernels(node.op, in_xla)):
        named = ", ".join(f"{name}={tf.as_dtype(types[name]).name}" for name in sorted(types))
        return f"{node.op}({named}) has no {'XLA ' if in_xla else ''}kernel for GPUs"
    return None


def _fits(kernel, node):
    def allows(constraint):
        value = node.attr[constraint.name]
        types = [value.type] if value.type else value.list.type
        return set(types) <= set(constraint.allowed_values.list.type)

    return not kernel.label and all(map(allows, kernel.constraint))


@cache
def _kernels(operation, in_xla):
    devices = ("XLA_GPU_JIT",) if in_xla else ("GPU", "DEFAULT")
    listed = kernels.get_registered_kernels_for_op(operation).kernel
    return [kernel for kernel in listed if kernel.device_type in devices]


@cache
def _register_xla_kernels():
    """XLA lists its kernels when it first compiles."""
    tf.function(tf.negative, jit_compile=True, autograph=False)(1.0)
