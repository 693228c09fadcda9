"""What sites that are to be merged must share, and how their classes and histories join."""

from collections.abc import Sequence
from dataclasses import replace

from ..data import Coding
from ..data.cells.matching import match_names
from ..text import quote
from .history import Lesson


def joint_classes(codings: Sequence[Coding]) -> tuple[str, ...]:
    """All classes, in order of first appearance. The codings must agree in everything else."""
    first = codings[0]
    classes: list[str] = []
    for coding in codings:
        is_same_task = bool(coding.class_names) == bool(first.class_names)
        if not is_same_task or replace(coding, class_names=first.class_names) != first:
            raise ValueError(
                "The models read or scale their data differently, so they did not start from one "
                "model. Make one with `keras-shift init` (TabularModel.start), and train a copy of "
                "it at each site."
            )
        known = match_names(coding.class_names, classes, keep_case=first.keep_case)
        classes += [name for name, at in zip(coding.class_names, known, strict=True) if at < 0]
    return tuple(classes)


def output_positions(coding: Coding, classes: Sequence[str], own: int, width: int) -> list[int]:
    """Where each of a model's `own` outputs goes among `width` that start with `classes`."""
    named = match_names(coding.class_names, classes, keep_case=coding.keep_case)
    spare = [position for position in range(width) if position not in named]
    return (named + spare)[:own]


def joint_history(
    histories: Sequence[tuple[Lesson, ...]], base: tuple[Lesson, ...]
) -> list[Lesson]:
    """The base's lessons and then each site's own. No two sites may bring the same one."""
    joint = list(base)
    for history in histories:
        if history[: len(base)] != base:
            raise ValueError("A model was not trained on from the base. Name the one that was.")
        own = history[len(base) :]
        brought = {lesson.digest for lesson in joint[len(base) :]}
        if twice := [lesson for lesson in own if lesson.digest in brought]:
            raise ValueError(
                f"Several of the models learned from {quote(twice[0].name)}, which would count "
                "more than once. Name the model that they went on from with --base (base=)."
            )
        joint += own
    return joint
