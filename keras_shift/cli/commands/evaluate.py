"""`evaluate`: score a model on labelled data."""

import argparse

from keras_shift.files import replace

from .. import model_options, terminal
from ..errors import users_input
from ..handover import calibration, destination, model_file, scores
from ..report.blocks import Section
from ..report.plotting import png


def run(arguments: argparse.Namespace) -> int:
    if arguments.calibration:
        sources = arguments.model, arguments.data
        destination.check_output(arguments.calibration, *sources, flag="--calibration")
    hardware = model_file.set_up(arguments)
    model = model_file.opened_trained(arguments.model, hardware, arguments)
    metrics = scores.metrics_for(model, arguments.metric)
    with users_input():
        dataset = model.labelled(model_options.load(arguments, coding=model.coding))
    test = scores.own_test_set(dataset) if dataset.groups is None else None
    if test is not None:
        terminal.note(f"{dataset.name} has a test set of its own, and that is what is scored.")
        dataset = test
    if lessons := model.lessons_in(dataset):
        terminal.warn(f"the model learned from {lessons[0].name}, so these scores flatter it.")
    elif model.has_seen(dataset):
        terminal.warn(f"the model seems to have learned many of these rows. {scores.FLATTERED}")
    elif test is None and any(lesson.is_from(dataset.name) for lesson in model.lessons):
        terminal.warn(
            f"the model learned from a dataset named {dataset.name}. If these are the same rows, "
            "the scores flatter it."
        )
    measured = scores.measure(model, dataset, metrics)
    if arguments.calibration:
        replace(arguments.calibration, png(lambda: calibration.picture(measured["calibration"])))
    if arguments.json:
        terminal.show_json(measured)
    else:
        title = f"{arguments.model} on {dataset.name}"
        tables = [scores.table(measured, metrics), calibration.table(measured["calibration"])]
        terminal.show([Section(title, tables)], everything=True)
    return 0
