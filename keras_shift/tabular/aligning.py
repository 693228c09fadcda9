"""What sites that are to be merged must share, and how their classes and histories join."""

from collections.abc import Mapping
from dataclasses import replace

from ..data import Coding
from ..data.tables.cells.matching import match_names, respelling, seem_respelt
from ..text import quote
from ..wording import option
from .history import Lesson


def joint_classes(codings: Mapping[str, Coding]) -> tuple[str, ...]:
    """All classes, in order of first appearance. The codings must agree in everything else."""
    first_name, first = next(iter(codings.items()))
    classes: tuple[str, ...] = ()
    for model_name, coding in codings.items():
        is_same_task = bool(coding.class_names) == bool(first.class_names)
        if not is_same_task or replace(coding, class_names=first.class_names) != first:
            raise ValueError(
                f"{model_name} and {first_name} read or scale their data differently, so they did "
                f"not start from one model. Make one with {option('TabularModel.start')}, "
                "and train a copy of it at each site."
            )
        known = match_names(coding.class_names, classes, keep_case=first.keep_case)
        own, taken = coding.class_names, [at for at in known if at >= 0]
        if len(set(taken)) < len(taken) or seem_respelt(own, classes, keep_case=first.keep_case):
            raise ValueError(f"{model_name}: {respelling(own, classes)}")
        classes += tuple(name for name, at in zip(own, known, strict=True) if at < 0)
    return classes


def joint_history(
    histories: Mapping[str, tuple[Lesson, ...]], base: tuple[Lesson, ...]
) -> list[Lesson]:
    """The base's lessons, if the sites kept them, and then each site's own. None may repeat."""
    heirs = [name for name, history in histories.items() if history[: len(base)] == base]
    joint, owners = list(base if heirs else ()), dict[str, str]()
    for name, history in histories.items():
        for lesson in history[len(base) :] if name in heirs else history:
            owner = owners.setdefault(lesson.digest, name)
            if owner != name and histories[owner] == history:
                raise ValueError(f"{name} has learned the same rows as {owner}. Leave one out.")
            if owner != name:
                raise ValueError(
                    f"{owner} and {name} both learned from {quote(lesson.name)}, which would count "
                    f"twice. Name the model that they went on from with {option('base')}; or, if "
                    "one went on from the other, give only the later."
                )
            joint.append(lesson)
    return joint
