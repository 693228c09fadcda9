"""Checks that the sites belong together."""

import itertools
import warnings
from collections.abc import Sequence
from functools import reduce

import keras
import numpy as np

from ...aliases import Key
from ...compat import internals
from ...fisher.weights import Weights
from ...layers import AdaptiveNormalization
from ...rehearsal import Moments
from ...rehearsal.store import CannotKeepError
from ...states import checksum
from ...training.checks import BadDataError
from ...training.conventions import Conventions, differing_coder
from ...training.identity import digest
from ...wording import option
from .site import Site

# The least correlation of two sites' kernels, which is about 0 from different starts. More is asked
# when their checksums already say that the starts differed.
_LEAST_LIKENESS, _LEAST_LIKENESS_OF_OTHER_STARTS = 0.5, 0.9
_LEAST_CLASS_SHARE = 0.75  # so that a site may lack a rare class


def require_a_fisher(site: Site) -> None:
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


def require_same_coding(site: Site, first: Site) -> None:
    if layer := differing_coder(site.model.network, first.model.network):
        raise ValueError(
            f"{site.name} and {first.name} read their inputs differently: the layer "
            f"'{layer.name}' has another vocabulary or scaling in each. Call `adapt` once, before "
            "you send the model to the sites, and at none of them."
        )


def joint_conventions(sites: Sequence[Site]) -> Conventions:
    for first, second in itertools.combinations(sites, 2):
        try:
            first.model.conventions.value.joined(second.model.conventions.value)
        except BadDataError as error:
            raise ValueError(f"{first.name} and {second.name} {error}.") from None
    return reduce(Conventions.joined, (site.model.conventions.value for site in sites))


def require_alike(site: Site, first: Site) -> None:
    def shapes(each: Site) -> list[tuple[int, ...]]:
        return [weight.shape for weight in each.weights.values()]

    def losses(each: Site) -> int:
        config = each.model.get_compile_config()
        return digest([config["loss"], config["loss_weights"]])

    if shapes(site) != shapes(first) or site.layers != first.layers:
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
    if site.memory.place != first.memory.place and any(stores):
        raise ValueError(
            f"{site.name} and {first.name} are cut at different layers. Give every site the same "
            "`rehearsal_at`, and the same frozen layers."
        )
    if stores[0] and stores[1] and type(stores[0]) is not type(stores[1]):
        raise ValueError(f"{site.name} and {first.name} have different kinds of `rehearsal`.")
    if stores[0] and stores[1]:
        try:
            stores[0].require_room_for(
                stores[1], max(s.model.rehearsal_size for s in (site, first))
            )
        except CannotKeepError as error:
            raise ValueError(
                f"What {site.name} kept cannot be rehearsed with what {first.name} kept: {error}. "
                "Pad every site's inputs alike, and give all the same `rehearsal_size`."
            ) from None
    if bool(stores[0]) != bool(stores[1]):
        warnings.warn(
            f"Only one of {first.name} and {site.name} kept moments or rows, so the merged model "
            "will favour it. The other has no `rehearsal`, or too few rows for it.",
            stacklevel=4,
        )
    if site.model.compiled and losses(site) != losses(first):
        warnings.warn(
            f"{site.name} and {first.name} were compiled with different losses, so their Fishers "
            "may not be comparable, and the merged model has only one of the losses. Compile every "
            "site alike.",
            stacklevel=4,
        )
    if site.memory.origin and site.memory.origin == first.memory.origin:
        return  # what differs now was moved by training, if only before it was frozen
    others = _frozen(first)
    for key, weight in _frozen(site).items():
        if key in others and not np.allclose(weight.numpy(), others[key].numpy()):
            raise ValueError(
                f"{site.name} and {first.name} differ in the frozen weight {key}, so they did not "
                "start from the same weights. Send one model to every site."
            )


def _frozen(site: Site) -> dict[Key, keras.Variable]:
    """The weights that training has left as they were."""
    network = site.model.network
    kinds = (
        keras.layers.BatchNormalization,
        keras.layers.SpectralNormalization,
        AdaptiveNormalization,
    )
    layers = [layer for layer in internals.all_layers(network) if isinstance(layer, kinds)]
    moving = {id(w) for layer in layers if layer.trainable for w in internals.own_weights(layer)}
    return {
        key: weight
        for key, weight in Weights(network).variables.items()
        if not (weight.trainable or key in site.memory.posterior.anchor or id(weight) in moving)
    }


def require_bodies_that_average(sites: Sequence[Site], base: Site | None) -> None:
    """A body that trains on a few classes, blind to the others, is useless once it is averaged."""
    first = sites[0]
    body = Weights(first.model.network).keys(first.model.held.cut.body_weights)
    if all(np.array_equal(site.weights[key], first.weights[key]) for site in sites for key in body):
        return
    stores = [each.memory.store for each in (*sites, base) if each is not None]
    classes = [
        {c.label for c in s.components} - {-1} if isinstance(s, Moments) else set() for s in stores
    ]
    everyone, inherited = set().union(*classes), classes[-1] if base is not None else set()
    for site, own in zip(sites, classes, strict=False):
        if len(own | inherited) < _LEAST_CLASS_SHARE * len(everyone):
            raise ValueError(
                f"The sites trained the network's body, but {site.name} knew only "
                f"{len(own | inherited)} of the {len(everyone)} classes, so the averaged body "
                "would fit no site's moments. First train and merge with the body frozen. Then "
                f"fine-tune that model at each site, and merge with it as {option('base')}."
            )


def require_training(sites: Sequence[Site], base: Site | None) -> None:
    for site in sites:
        if any(block.diagonal().any() for block in site.memory.posterior.blocks):
            continue
        if base is None:
            is_unmoved = checksum(site.model.network.get_weights()) == site.memory.origin
        else:
            is_unmoved = all(np.array_equal(w, base.weights[k]) for k, w in site.weights.items())
        if is_unmoved:
            raise ValueError(
                f"{site.name} has learned nothing: its weights never moved, and no row counts in "
                "its Fisher. Its sample weights or class weights were probably all 0. Leave it out."
            )


def require_nothing_shared(sites: Sequence[Site]) -> None:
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


def warn_of_other_starts(sites: Sequence[Site]) -> None:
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
        least = _LEAST_LIKENESS_OF_OTHER_STARTS if all(origins) else _LEAST_LIKENESS
        if not np.corrcoef(flat(site), flat(first))[0, 1] >= least:
            warnings.warn(
                f"{site.name} and {first.name} did not start from the same weights, so the merged "
                "model may be far worse than either. Send one model to every site, and train that.",
                stacklevel=4,
            )
            return
