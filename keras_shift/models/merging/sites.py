"""What each site learned by itself, and checks that the sites belong together."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace

import keras
import numpy as np

from ...aliases import Key
from ...compat import internals
from ...fisher.weights import Weights
from ...states import checksum
from ...training.identity import digest
from ..fisher_model import FisherModel
from ..memory import Memory

_LEAST_LIKENESS = 0.5  # the correlation of two kernels; it is about 0 from different starts


@dataclass(frozen=True)
class Site:
    """One model's part in a merge.

    Attributes:
        name: What messages call it.
        weights: All of its network's, with LoRA folded in.
        memory: What it learned, without what it inherited.
        pull: How strongly the inherited Fisher held it while it trained.
    """

    name: str
    model: FisherModel
    weights: dict[Key, np.ndarray]
    memory: Memory
    pull: float = 0.0

    @classmethod
    def of(cls, name: str, model: FisherModel) -> "Site":
        if not model.built:
            raise ValueError(f"{name} has not been built or trained, so it has no weights.")
        weights = Weights(model.network)
        return cls(name, model, weights.read(weights.variables), model.memory())


def sites_of(
    models: Sequence[FisherModel], base: FisherModel | None
) -> tuple[list[Site], Site | None]:
    """The sites in an order of their own, and `base` if they inherited something from it."""
    sites = [Site.of(f"Model {number}", model) for number, model in enumerate(models, 1)]
    inherited = Site.of("`base`", base) if base is not None and base.built else None
    for site in sites:
        _require_a_lesson(site)
    for site in [*sites, *filter(None, [inherited])]:
        _require_alike(site, sites[0])
    if inherited is not None and not inherited.memory.marks:
        inherited = None
    if inherited is not None:
        heirs = [set(inherited.memory.marks) <= set(site.memory.marks) for site in sites]
        start = checksum(inherited.model.network.get_weights())
        if all(heirs):
            sites = [_without(site, inherited) for site in sites]
        elif not any(heirs) and all(site.memory.origin == start for site in sites):
            inherited = None  # they took its weights and were reset, as in a later round
        else:
            raise ValueError(
                f"{sites[heirs.index(False)].name} did not go on from `base`: it lacks what `base` "
                "had learned. Pass the model that every site began from, or merge in two steps."
            )
    _require_nothing_shared(sites)
    if inherited is None:
        _warn_of_other_starts(sites)
    return sorted(sites, key=lambda site: site.memory.marks), inherited


def _require_a_lesson(site: Site) -> None:
    posterior = site.memory.posterior
    if not posterior.fragments:
        raise ValueError(
            f"{site.name} has no Fisher, so nothing tells which of its weights matter. Train it "
            "with `fit_fragments`, or call `consolidate` after `fit`."
        )
    if len(site.memory.marks) < posterior.fragments:
        warnings.warn(
            f"{site.name} was saved in format 1, which does not tell its fragments apart. If it "
            "shares any with another of the models, they will count twice.",
            stacklevel=4,
        )
    if not site.model.compiled:
        raise ValueError(f"{site.name} is not compiled. Load it with `compile=True`, the default.")
    if not all(np.allclose(site.weights[k], v, atol=1e-6) for k, v in posterior.anchor.items()):
        warnings.warn(
            f"{site.name} has been trained since its last `consolidate`, and those rows will not "
            "count. Call `consolidate` on them first.",
            stacklevel=4,
        )


def _require_alike(site: Site, first: Site) -> None:
    def layers(each: Site) -> list[tuple[str, int]]:
        every = internals.all_layers(each.model.network)
        kinds = [x for x in every if not hasattr(x, "layers") and "Input" not in type(x).__name__]
        return [(type(x).__name__, digest(getattr(x, "activation", None))) for x in kinds]

    def shapes(each: Site) -> list[tuple[int, ...]]:
        return [weight.shape for weight in each.weights.values()]

    if shapes(site) != shapes(first) or layers(site) != layers(first):
        raise ValueError(
            f"{site.name} has another architecture than {first.name}. Every site must begin from a "
            "copy of one model, and have the same classes: see `add_classes`."
        )
    if not site.memory.marks:
        return
    if site.memory.posterior.layout != first.memory.posterior.layout:
        raise ValueError(
            f"{site.name} keeps its Fisher in other blocks than {first.name}. Give every site the "
            "same `structure` and the same trainable layers."
        )
    stores = site.memory.store, first.memory.store
    if stores[0] and stores[1] and type(stores[0]) is not type(stores[1]):
        raise ValueError(f"{site.name} and {first.name} have different kinds of `rehearsal`.")
    if bool(stores[0]) != bool(stores[1]):
        warnings.warn(
            f"Only one of {first.name} and {site.name} kept moments or rows, so the merged model "
            "will favour it. The other has no `rehearsal`, or too few rows for it.",
            stacklevel=4,
        )
    others = Weights(first.model.network).variables
    for key, weight in _frozen(site).items():
        if not np.allclose(weight.numpy(), others[key].numpy()):
            raise ValueError(
                f"{site.name} and {first.name} differ in the frozen weight {key}, so they did not "
                "start from the same weights. Send one model to every site."
            )


def _frozen(site: Site) -> dict[Key, keras.Variable]:
    """The weights that training has left as they were."""
    network, kinds = (
        site.model.network,
        (keras.layers.BatchNormalization, keras.layers.SpectralNormalization),
    )
    layers = [layer for layer in internals.all_layers(network) if isinstance(layer, kinds)]
    moving = {id(w) for layer in layers if layer.trainable for w in internals.own_weights(layer)}
    return {
        key: weight
        for key, weight in Weights(network).variables.items()
        if not (weight.trainable or key in site.memory.posterior.anchor or id(weight) in moving)
    }


def _without(site: Site, base: Site) -> Site:
    own, old = site.memory, base.memory
    marks = tuple(mark for mark in own.marks if mark not in old.marks)
    if not marks:
        raise ValueError(f"{site.name} has learned nothing beyond `base`. Leave it out.")
    left = site.model.decay ** (own.posterior.fragments - old.posterior.fragments)
    posterior = replace(
        own.posterior + old.posterior.decayed(left) * -1, anchor=own.posterior.anchor
    )
    store = own.store.without(old.store.scaled(left)) if own.store and old.store else own.store
    # A stronger pull would magnify the error of the quadratic, so it counts as the Bayesian one.
    pull = min(site.model.strength, 1) * left / (site.model.decay or 1)
    return replace(site, memory=Memory(posterior, store, marks, own.origin), pull=pull)


def _require_nothing_shared(sites: Sequence[Site]) -> None:
    owners: dict[int, Site] = {}
    for site in sites:
        for mark in site.memory.marks:
            if (owner := owners.setdefault(mark, site)) is site:
                continue
            if owner.memory.marks == site.memory.marks:
                raise ValueError(f"{site.name} is {owner.name} again. Pass each site once.")
            raise ValueError(
                f"{owner.name} and {site.name} both hold a fragment that one model had learned, "
                "which would count twice. Pass the model that they went on from as `base`; or, if "
                "one went on from the other, pass only the later."
            )


def _warn_of_other_starts(sites: Sequence[Site]) -> None:
    """From different starts, the same hidden unit means different things at each site."""
    first = sites[0]
    kernels = [key for key, shape in first.memory.posterior.shapes.items() if len(shape) > 1]
    hidden = [key for key in first.weights if key in kernels][:-1]

    def flat(site: Site) -> np.ndarray:
        return np.concatenate([site.weights[key].ravel() for key in hidden])

    for site in sites[1:] if hidden else ():
        origins = site.memory.origin, first.memory.origin
        if all(origins) and origins[0] == origins[1]:
            continue
        if not np.corrcoef(flat(site), flat(first))[0, 1] >= (
            0.9 if all(origins) else _LEAST_LIKENESS
        ):
            warnings.warn(
                f"{site.name} and {first.name} did not start from the same weights, so the merged "
                "model may be far worse than either. Send one model to every site, and train that.",
                stacklevel=4,
            )
            return
