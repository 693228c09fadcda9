import io

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

from keras_shift.diagnostics import diagnose_shift, kl_matrix, plot_kl_matrix, shift_test

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_kl_equals_the_integral_for_gaussians_with_the_fragments_moments(rng):
    fragments = [rng.normal(1e6 + i, [1 + i, 2], (3000, 2)) for i in range(3)]
    grid = 1e6 + np.linspace(-40, 40, 4001)[:, None]
    logs = [stats.norm.logpdf(grid, x.mean(axis=0), x.std(axis=0)) for x in fragments]
    expected = [[np.mean(np.sum(np.exp(p) * (p - q), axis=0) * 0.02) for q in logs] for p in logs]
    np.testing.assert_allclose(kl_matrix(fragments), expected, atol=1e-8)


def test_kl_leaves_out_missing_values_and_constant_features():
    a, b = np.array([[-1, 0.1], [1, 0.1], [np.nan, 0.1]]), np.array([[0, 0.1], [2, 0.1]])
    np.testing.assert_allclose(kl_matrix([a, b]), [[0, 0.5], [0.5, 0]])
    matrix = kl_matrix([a, np.ones((1, 2)), np.full((2, 2), np.nan)])
    assert np.isfinite(matrix).all()
    assert matrix[0, 1] > 1


@pytest.mark.parametrize(
    "draw",
    [lambda rng, n: rng.standard_cauchy((n, 3)), lambda rng, n: rng.random((n, 6)) < 0.3],
    ids=["heavy tails", "ties"],
)
def test_false_alarms_come_at_the_stated_rate(rng, draw):
    results = [
        shift_test(draw(rng, 20), draw(rng, 9), permutations=39, random_state=rng)
        for _ in range(400)
    ]
    overall = np.array([result.p_value for result in results])
    for level in (0.05, 0.5):
        assert stats.binomtest(np.sum(overall <= level), 400, level).pvalue > 0.005
    assert np.mean([result.features[0].p_value <= 0.05 for result in results]) < 0.08


def test_class_shares_alone_raise_no_more_than_false_alarms_about_the_inputs(rng):
    def report():
        labels = [rng.random(30) < share for share in (0.1, 0.9)]
        return diagnose_shift([(rng.normal(3 * y), y) for y in labels], permutations=39)

    reports = [report() for _ in range(150)]
    assert np.mean([r.inputs.p_value <= 0.05 for r in reports]) > 0.95
    assert np.mean([r.inputs_within_classes.p_value <= 0.1 for r in reports]) < 0.16
    assert np.mean([r.kind == "class shares" for r in reports]) > 0.92


def test_the_features_that_moved_come_first_with_their_distances(rng):
    a, b = rng.normal(size=(300, 30)), rng.normal(size=(200, 30))
    b[:, 7] -= 1.5
    b[:, 3] *= 2
    result = shift_test(a, b, permutations=199)
    first, second, third = result.features[:3]
    assert (first.name, second.name) == ("x7", "x3")
    assert result.p_value == first.p_value == second.p_value == 1 / 200
    assert third.p_value > 0.05
    assert first.distance == pytest.approx(stats.ks_2samp(a[:, 7], b[:, 7]).statistic)
    pooled = np.concatenate([a[:, 7], b[:, 7]])
    assert first.mean_shift == pytest.approx((b[:, 7].mean() - a[:, 7].mean()) / pooled.std())


def test_a_change_in_correlation_alone_is_found(rng):
    a = rng.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]], 100)
    b = np.column_stack([a[:, 0], np.sort(a[:, 1])[::-1][stats.rankdata(a[:, 1]).astype(int) - 1]])
    result = shift_test(a, b)
    assert result.p_value < 0.01
    assert result.features[0].p_value == 1


def test_sparse_samples_give_what_dense_ones_do(rng):
    a, b = (rng.random((30, 4)) < share for share in (0.2, 0.5))
    assert shift_test(sparse.coo_array(a), sparse.coo_array(b)) == shift_test(a, b)


def test_identical_rows_give_a_p_value_of_1():
    assert shift_test(np.ones((5, 2)), np.ones((1, 2))).p_value == 1


def test_frames_with_nominal_columns_and_missing_values(rng):
    a = pd.DataFrame({"sex": rng.choice(["f", "m"], 80), "dose": rng.normal(size=80)})
    b = a[["dose", "sex"]].assign(dose=a["dose"].mask(rng.random(80) < 0.6))
    names = [feature.name for feature in shift_test(a, b).features]
    assert names[0] == "dose (missing)"
    assert sorted(names[1:]) == ["dose", "sex=f", "sex=m"]


@pytest.mark.parametrize(
    ("offset", "share", "kind"),
    [(0, 0.5, "none"), (1, 0.5, "inputs"), (0, 0.9, "class shares"), (1, 0.9, "both")],
)
def test_the_kind_of_shift(offset, share, kind):
    def draw(offset, share):  # evenly spread quantiles, so that chance raises no alarm
        counts = round(100 * share), 100 - round(100 * share)
        noise = np.concatenate([stats.norm.ppf((np.arange(n) + 0.5) / n) for n in counts])
        y = np.repeat([1, 0], counts)
        return 2 * y + offset + noise, y

    fragments = [draw(0, 0.5), draw(0, 0.5), draw(offset, share)]
    report = diagnose_shift(fragments, feature_names=["pulse"], permutations=199)
    assert report.kind == kind
    assert report.class_shares.shares[2] == pytest.approx([1 - share, share])
    assert report.inputs.features[0].name == "pulse"
    assert f"p = {report.class_shares.p_value:.2g}" in report.summary


def test_class_share_p_value_agrees_with_chi_square():
    table = np.array([[50, 30, 20], [36, 38, 26]])
    fragments = [(np.zeros(100), np.eye(3)[np.repeat([0, 1, 2], row)]) for row in table]
    found = diagnose_shift(fragments, permutations=4999).class_shares.p_value
    assert found == pytest.approx(stats.chi2_contingency(table).pvalue, abs=0.02)


def test_many_unlabelled_fragments_are_subsampled_but_small_ones_kept(rng):
    fragments = [rng.normal(size=500) for _ in range(19)] + [rng.normal(3, size=10)]
    report = diagnose_shift(fragments, max_rows=390, permutations=99)
    assert (report.kind, report.inputs.rows, report.class_shares) == ("inputs", 390, None)
    assert report.kl[-1, :-1].min() > report.kl[:-1, :-1].max()


@pytest.mark.parametrize(
    ("fragments", "options", "message"),
    [
        ([np.ones(3)], {}, "at least 2 fragments"),
        ([np.ones(3), np.ones(0)], {}, r"`fragments\[1\]` has no rows"),
        ([np.ones(3), np.ones((3, 2))], {}, "extra column 1"),
        ([np.ones(3), [1, np.inf]], {}, "Column 0 of .* infinite"),
        ([(np.ones(2), [0.5, 1.5])] * 2, {}, "For regression"),
        ([(np.ones(2), [0, 1]), np.ones(2)], {}, "one class label for each"),
        ([np.ones(3)] * 2, {"feature_names": ["a", "b"]}, "must name all 1 columns"),
        ([np.ones(3)] * 2, {"permutations": 9}, "Use at least 19"),
    ],
)
def test_bad_arguments_are_named(fragments, options, message):
    with pytest.raises(ValueError, match=message):
        diagnose_shift(fragments, **options)


def test_the_heat_map_shows_the_matrix_under_any_names():
    figure = plot_kl_matrix([[0, 0.25], [31, 0]], ["$^$", "June"])
    figure.savefig(io.BytesIO())
    ax = figure.axes[0]
    assert [text.get_text() for text in ax.texts] == ["0", "0.25", "31", "0"]
    assert [label.get_text() for label in ax.get_yticklabels()] == ["$^$", "June"]


@pytest.mark.parametrize("kind", [float, np.float32, str, "Int64"])
def test_a_category_is_the_same_whatever_its_type(kind):
    values = pd.Series(np.arange(90) % 3)
    whole, other = (
        pd.DataFrame({"k": v.astype("category")}) for v in (values, values.astype(kind))
    )
    assert shift_test(whole, other).p_value > 0.5


def test_a_label_is_the_same_whatever_its_type(rng):
    x, y = rng.normal(size=(60, 2)), np.arange(60) % 2
    assert diagnose_shift([(x, y.astype(object)), (x, y.astype(float))]).kind == "none"
