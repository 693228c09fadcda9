"""Membership tests: what a model's file tells of whether it learned from a row.

Each test scores all candidates alike, without knowing which were learned. A higher score says that
the row was among them. `audit` runs the tests and compares the scores with the truth.
"""

from .audit import Audit, audit

__all__ = ["Audit", "audit"]
