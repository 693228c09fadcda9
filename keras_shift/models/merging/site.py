"""What one site learned by itself."""

from dataclasses import dataclass, replace

import numpy as np

from ...aliases import Key
from ...fisher.weights import Weights
from ..fisher_model import FisherModel
from ..memory import Memory


@dataclass(frozen=True)
class Site:
    """One model's part in a merge.

    Attributes:
        name: What messages call it.
        weights: All of its network's, with LoRA folded in.
        memory: What it learned, without what it inherited.
        strength: How strongly the inherited Fisher held it while it trained.
    """

    name: str
    model: FisherModel
    weights: dict[Key, np.ndarray]
    memory: Memory
    strength: float = 0.0

    @classmethod
    def of(cls, name: str, model: FisherModel) -> "Site":
        if not model.built:
            raise ValueError(f"{name} has not been built or trained, so it has no weights.")
        weights = Weights(model.network)
        return cls(name, model, weights.read(weights.variables), model.memory())

    def diagonal(self) -> "Site":
        posterior = self.memory.posterior.diagonal()
        return replace(self, memory=replace(self.memory, posterior=posterior))


def without(site: Site, base: Site) -> Site:
    """`site`, less what it inherited from `base`."""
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
    strength = min(site.model.strength, 1) * left / (site.model.decay or 1)
    return replace(
        site, memory=replace(own, posterior=posterior, store=store, marks=marks), strength=strength
    )
