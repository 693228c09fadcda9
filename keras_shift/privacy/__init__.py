"""Differential privacy for one site's rows. `docs/privacy.md` has the mechanism and its proof."""
