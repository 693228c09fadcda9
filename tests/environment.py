"""The environment that the tests, and every process that they start, give to TensorFlow."""

ON_GPUS = "TEST_ON_GPUS"
"""The variable that `make test-gpu` sets."""

IN_PARALLEL = "PYTEST_XDIST_WORKER"
"""The variable that the workers of `make test` have."""

_QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "MPLBACKEND": "Agg"}

# The tests' arrays are tiny, and their compiled code runs for a few steps. Threads within an
# operation and optimized machine code cost them far more than they save.
_THRIFTY = {
    "TF_NUM_INTRAOP_THREADS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "XLA_FLAGS": "--xla_backend_optimization_level=0",
}


def for_tests(environment):
    """`environment`, with the GPUs hidden unless it asks for them."""
    if environment.get(ON_GPUS):
        return _QUIET | dict(environment)
    return without_gpus(
        _QUIET | (_THRIFTY if IN_PARALLEL in environment else {}) | dict(environment)
    )


def without_gpus(environment):
    """Each process would claim whole cards, and Keras turns XLA on for any card that CUDA shows."""
    return dict(environment) | {"CUDA_VISIBLE_DEVICES": "-1"}
