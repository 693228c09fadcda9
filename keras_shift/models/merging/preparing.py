"""Turning the caller's models into sites whose memories can be added up."""

from collections.abc import Container, Sequence

import numpy as np

from ..fisher_model import FisherModel
from . import checks
from .site import Site, without


def sites_of(
    models: Sequence[FisherModel], base: FisherModel | None, starts: Container[int]
) -> tuple[list[Site], Site | None]:
    """The sites in an order of their own, and `base` if they inherited something from it.

    `starts` are the checksums of the base's weights, with and without the sites' new classes.
    """
    sites = [Site.of(f"Model {number}", model) for number, model in enumerate(models, 1)]
    inherited = Site.of("`base`", base) if base is not None and base.built else None
    for site in sites:
        checks.require_a_fisher(site)
    if any(site.memory.posterior.is_diagonal and site.memory.posterior.real_rows for site in sites):
        # Inputs without moments get only a diagonal, whatever `structure` says.
        sites, inherited = [site.diagonal() for site in sites], inherited and inherited.diagonal()
    # A site may have added adapters or unfrozen layers since `base`.
    widest = max(sites, key=lambda site: (len(site.weights), _place(site)))
    sites = [site.with_adapters_of(widest) for site in sites]
    inherited = inherited and inherited.with_adapters_of(widest).with_blocks_of(widest)
    for site in [*sites, *filter(None, [inherited])]:
        checks.require_same_coding(site, sites[0])
        checks.require_alike(site, sites[0])
    if inherited is not None and not inherited.memory.marks:
        inherited = None
    if inherited is not None:
        heirs = [set(inherited.memory.marks) <= set(site.memory.marks) for site in sites]
        if all(heirs):
            # A site that this release trained has measured a format 2 base's memory anew.
            renewed = inherited
            if inherited.memory.is_unscreened:
                renewed = Site.of(inherited.name, inherited.model.renewed()).with_blocks_of(widest)
            sites = [without(s, inherited if s.memory.is_unscreened else renewed) for s in sites]
        elif not any(heirs) and all(site.memory.origin in starts for site in sites):
            inherited = None  # they took its weights and were reset, as in a later round
        else:
            raise ValueError(
                f"{sites[heirs.index(False)].name} did not go on from `base`: it lacks what `base` "
                "had learned. Pass the model that every site began from, or merge in two steps."
            )
    checks.require_training(sites, inherited)
    checks.require_nothing_shared(sites)
    checks.require_bodies_that_average(sites, inherited)
    if inherited is None:
        checks.warn_of_other_starts(sites)
    return sorted(sites, key=_place), inherited


def _place(site: Site) -> tuple[float, float, tuple[int, ...]]:
    """The order decides the draws. Checksums come last, since any rounding changes them."""
    size = sum(np.square(array, dtype=float).sum() for array in site.weights.values())
    return site.memory.posterior.rows, size, site.memory.marks
