"""Reading a config that another of the supported versions of Keras wrote."""

from typing import Any

# Arguments that only some versions have, each with the value at which it changes nothing.
_IDLE: dict[str, dict[str, Any]] = {
    "SparseCategoricalCrossentropy": {"label_smoothing": 0.0},
    "EinsumDense": {"gptq_unpacked_column_size": None},
    "Amax": {"initial": None},
    "Amin": {"initial": None},
    "TopK": {"is_stable": True},
}
# Names that only some versions have, each with the one that all have.
_COMMON_NAMES = {"GroupedQueryAttention": "GroupQueryAttention"}


def portable(config: Any) -> Any:
    """A copy of a saved config, in the terms that all the versions share."""
    if isinstance(config, list):
        return [portable(each) for each in config]
    if not isinstance(config, dict):
        return config
    config = {key: portable(value) for key, value in config.items()}
    name, arguments = config.get("class_name"), config.get("config")
    if str(config.get("module")).startswith("keras.") and isinstance(arguments, dict):
        idle = _IDLE.get(str(name), {}).items()
        config["config"] = dict(item for item in arguments.items() if item not in idle)
        config["class_name"] = _COMMON_NAMES.get(str(name), name)
    return config
