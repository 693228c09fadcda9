"""Each case gives the plain path's results when it runs as it would on GPUs, and on real ones."""

import contextlib
import functools
import itertools
import os
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import config

import environment
import gpu_cases
import keras_shift as ks
from gpu_cases import CASES, FRAGMENTS, Setup, keras_seeing_a_gpu
from gpu_graphs import watching_graphs
from reference import flat

# Keras warns of XLA on several replicas from 3.16 on, and the sites are tiny.
pytestmark = pytest.mark.filterwarnings("ignore:.*(jit_compile|scaling of every site)")

POLICIES = ("float32", "mixed_float16", "mixed_bfloat16")

# The largest error, as a share of the result's norm. TF32 keeps as many digits as float16.
TOLERANCES = {"float32": 1e-4, "tf32": 0.01, "mixed_float16": 0.01, "mixed_bfloat16": 0.05}

# `make test` runs each model and method once, and every precision on one device and on two.
QUICK = {
    ("diagonal_with_the_trace", 1, "mixed_bfloat16"),
    ("kronecker_with_moments_of_pictures", 1, "mixed_float16"),
    ("full_with_rows_and_a_new_class", 2, "float32"),
    ("dynamic_weighting", 2, "mixed_bfloat16"),
    ("the_adaptive_layer_through_fit", 1, "mixed_bfloat16"),
    ("adaptation", 2, "mixed_float16"),
    ("tabular_sites_that_merge", 1, "float32"),
}


def grid(precisions, marks):
    combinations = itertools.product(CASES, (1, 2), precisions)
    cells = [pytest.param(*cell, marks=marks(cell)) for cell in combinations]
    return pytest.mark.parametrize(("case", "devices", "precision"), cells)


def assert_agree(found, expected, precision):
    assert set(found) == set(expected)
    errors = {
        name: float(np.linalg.norm(found[name] - values) / np.linalg.norm(values))
        for name, values in expected.items()
    }
    too_large = {name: error for name, error in errors.items() if not error < TOLERANCES[precision]}
    assert not too_large


@functools.cache
def plain(case):
    with watching_graphs() as findings:
        results = Setup().run(CASES[case])
    assert not findings.used_xla
    assert not findings.faults
    return results


@grid(POLICIES, lambda cell: () if cell in QUICK else pytest.mark.slow)
def test_on_the_cpu(case, devices, precision, mirrored):
    setup = Setup(precision, mirrored) if devices == 2 else Setup(precision)
    with keras_seeing_a_gpu(), watching_graphs() as findings:
        found = setup.run(CASES[case])
    assert not findings.faults
    assert findings.used_xla == (devices == 1)
    assert ("CollectiveReduceV2" in findings.operations) == (devices == 2 and case != "adaptation")
    assert_agree(found, plain(case), precision)


@pytest.fixture(scope="module")
def without_gpus(tmp_path_factory):
    """A case's plain results, from a process that sees no GPU, since Keras would use it."""

    @functools.cache
    def results(case):
        path = tmp_path_factory.mktemp("plain") / "results.npz"
        hidden = environment.without_gpus(os.environ) | {"PYTHONPATH": os.pathsep.join(sys.path)}
        subprocess.run([sys.executable, gpu_cases.__file__, case, path], env=hidden, check=True)
        return dict(np.load(path))

    return results


@contextlib.contextmanager
def tf32(is_allowed):
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(is_allowed)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


@pytest.fixture(scope="module")
def two_gpus():
    """Made when it is first called for, since a machine may have only one."""
    return functools.cache(lambda: tf.distribute.MirroredStrategy(["GPU:0", "GPU:1"]))


@grid(("tf32", *POLICIES), lambda cell: pytest.mark.gpu(cell[1]))
def test_on_gpus(case, devices, precision, two_gpus, without_gpus):
    policy = precision.replace("tf32", "float32")
    setup = Setup(policy, two_gpus()) if devices == 2 else Setup(policy)
    with tf32(precision != "float32"):
        found = setup.run(CASES[case])
    assert_agree(found, without_gpus(case), precision)


@pytest.mark.slow
def test_another_process_has_the_same_plain_results(without_gpus):
    case = "the_adaptive_layer_through_fit"
    assert_agree(without_gpus(case), plain(case), "float32")


@pytest.mark.parametrize(
    "device",
    [
        pytest.param("cpu", marks=pytest.mark.slow),
        pytest.param("gpu", marks=pytest.mark.gpu),
    ],
)
def test_resuming_is_exact_with_deterministic_kernels(device, tmp_path, request):
    tf.config.experimental.enable_op_determinism()
    request.addfinalizer(config.disable_op_determinism)

    def weights(fragments, **backup):
        keras.utils.set_random_seed(0)
        model = Setup().compiled(ks.FisherModel, gpu_cases.dense, rehearsal="moments")
        model.fit_fragments(fragments, 3, 16, verbose=0, **backup)
        return flat(model.network.get_weights())

    weights(FRAGMENTS[:1], backup_dir=tmp_path)
    np.testing.assert_array_equal(weights(FRAGMENTS, backup_dir=tmp_path), weights(FRAGMENTS))
