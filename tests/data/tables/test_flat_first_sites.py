"""Columns and targets of which the first site shows next to nothing."""

import numpy as np
import pandas as pd
import pytest

from keras_shift.data import DataError
from keras_shift.tabular import gains, screening


def table(**columns):
    rng = np.random.default_rng(0)
    ordinary = {"age": rng.normal(50, 9, 200).round(1), "y": rng.choice(["no", "yes"], 200)}
    return pd.DataFrame(ordinary | columns)


@pytest.mark.parametrize("code", [-999, -99, 9999])
def test_a_column_of_nothing_but_a_code_was_not_measured(read, code):
    assert read(table(chol=code), target="y").coding.unknown == ("chol",)


def test_a_code_beside_one_value(read):
    x = read(table(dose=np.tile([0, -999], 100)), target="y").x
    np.testing.assert_array_equal(x[:, 1], np.tile([0, np.nan], 100))
    for real in ([0, 999], [-1, 1], [99, 99]):
        assert not np.isnan(read(table(dose=np.tile(real, 100)), target="y").x).any()


def test_a_few_amounts_among_zeros_are_a_quantity(read):
    costs = np.r_[np.zeros(192), 288, 443, 470, 609, 905, 1114, 1407, 1484]
    dataset = read(table(y=costs), target="y")
    assert not dataset.class_names
    np.testing.assert_array_equal(dataset.y, costs)


@pytest.mark.parametrize("first", [[0, 0], [0, 1], [0, 0, 1, 2]])
def test_a_count_that_began_low_does_not_become_many_classes(read, first):
    coding = read(table(y=np.resize(first, 200)), target="y").coding
    later = table(y=np.random.default_rng(1).poisson(4, 200))
    with pytest.raises(DataError, match="If it is a quantity, start again"):
        read(later, coding=coding)
    assert len(read(later, coding=coding, task="classification").class_names) > 8
    assert len(read(table(y=np.arange(200) % 10), coding=coding).class_names) == 10


def test_a_category_that_loses_its_name_is_no_new_input(read):
    coding = read(table(town=np.resize(["Leeds", "York"], 200)), target="y").coding
    assert gains(coding, screening.withholding(coding, {2})) == []
