import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from skimage import color, filters

from keras_shift.data import CORRUPTIONS, corrupt

RANDOM = {
    *("gaussian_noise", "shot_noise", "impulse_noise", "speckle_noise", "glass_blur"),
    *("motion_blur", "fog", "frost", "snow", "spatter", "elastic_transform"),
}
SEVERITIES = range(1, 6)


def pictures(count=4, side=32, channels=3):
    """Smooth colours with some grain, in [0, 1]."""
    noise = np.random.default_rng(0).normal(size=(2, count, side, side, channels))
    x = 0.5 + 1.5 * ndimage.gaussian_filter(noise[0], 2, axes=(1, 2)) + 0.03 * noise[1]
    return np.clip(x, 0, 1).astype("float32")


def to_bytes(x):
    return np.rint(x * 255).astype("uint8")


def flat(value, count=40):
    return np.full((count, 32, 32, 3), value, "float32")


def test_there_are_19():
    assert len(set(CORRUPTIONS)) == 19


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_every_severity_changes_a_copy_in_its_own_way(name):
    x = to_bytes(pictures())
    x.flags.writeable = False
    results = [corrupt(x, name, severity) for severity in SEVERITIES]
    assert all(result.shape == x.shape and result.dtype == x.dtype for result in results)
    assert len({image.tobytes() for image in [x, *results]}) == 6


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_seeds_repeat_and_each_image_has_its_own_draw(name):
    x = np.repeat(pictures(1), 2, axis=0)
    first = corrupt(x, name, 3, seed=1)
    np.testing.assert_array_equal(first, corrupt(x, name, 3, seed=1))
    assert np.allclose(first, corrupt(x, name, 3, seed=2), atol=1e-5) == (name not in RANDOM)
    assert np.allclose(first[0], first[1], atol=1e-5) == (name not in RANDOM)


def test_draws_do_not_repeat_from_chunk_to_chunk_or_with_a_generator():
    assert len(np.unique(corrupt(flat(0.5, 300), "gaussian_noise")[:, 0, 0], axis=0)) == 300
    rng = np.random.default_rng(0)
    assert (corrupt(flat(0.5), "fog", seed=rng) != corrupt(flat(0.5), "fog", seed=rng)).any()


@pytest.mark.parametrize("name", CORRUPTIONS)
@given(
    height=st.sampled_from([1, 2, 7, 28, 70]),
    width=st.sampled_from([1, 4, 5, 33, 66]),
    channels=st.integers(1, 4),
    severity=st.integers(1, 5),
    brightest=st.sampled_from([0.0, 1.0]),
)
def test_any_shape_gives_valid_pixels(name, height, width, channels, severity, brightest):
    x = brightest * np.random.default_rng(0).random((2, height, width, channels))
    result = corrupt(x, name, severity)
    assert result.shape == x.shape
    assert result.dtype == x.dtype
    assert ((result >= 0) & (result <= 1)).all()
    np.testing.assert_array_equal(result[..., 3:], x[..., 3:])


def test_layouts_and_ranges_agree():
    x = to_bytes(pictures(channels=1))
    expected = corrupt(x, "gaussian_blur")
    for pick in (np.s_[..., 0], np.s_[0], np.s_[0, ..., 0], np.s_[:0]):
        np.testing.assert_array_equal(corrupt(x[pick], "gaussian_blur"), expected[pick])
    signed = corrupt(x / 127.5 - 1, "gaussian_blur", value_range=(-1, 1))
    np.testing.assert_allclose((signed + 1) * 127.5, expected, atol=0.501)
    wide = corrupt(x.astype("uint16") * 257, "gaussian_blur")
    np.testing.assert_allclose(wide / 257, expected, atol=0.51)


@pytest.mark.parametrize(
    ("name", "deviations"),
    [
        ("gaussian_noise", [0.04, 0.06, 0.08, 0.09, 0.10]),
        ("shot_noise", np.sqrt(0.4 / np.array([500, 250, 100, 75, 50]))),
        ("speckle_noise", 0.4 * np.array([0.06, 0.10, 0.12, 0.16, 0.20])),
    ],
)
def test_noise_has_the_published_deviation(name, deviations):
    results = np.array([corrupt(flat(0.4), name, severity) for severity in SEVERITIES])
    np.testing.assert_allclose(results.reshape(5, -1).std(axis=1), deviations, rtol=0.01)
    assert results.mean() == pytest.approx(0.4, abs=1e-3)


def test_impulse_noise_is_half_salt_and_half_pepper():
    for severity, share in enumerate([0.01, 0.02, 0.03, 0.05, 0.07], 1):
        values, counts = np.unique(
            corrupt(flat(0.5), "impulse_noise", severity), return_counts=True
        )
        assert values.tolist() == [0, 0.5, 1]
        np.testing.assert_allclose(counts[::2] / counts.sum(), share / 2, rtol=0.12)


def hsv_changed(image, channel, factor, offset):
    hsv = color.rgb2hsv(image)
    hsv[..., channel] = np.clip(hsv[..., channel] * factor + offset, 0, 1)
    return color.hsv2rgb(hsv)


def defocused(image, radius, sigma):
    disk = np.hypot(*np.mgrid[-3:4, -3:4]) <= radius
    taps = np.exp(-0.5 * (np.arange(-1, 2) / sigma) ** 2)
    kernel = ndimage.convolve(disk / disk.sum(), np.outer(taps, taps) / taps.sum() ** 2)
    return ndimage.convolve(image, kernel[..., None], mode="mirror")


def zoomed(image, copies):
    total = image.copy()
    for factor in 1 + np.arange(copies) / 100:
        shift = 15.5 * (1 - 1 / factor)
        total += ndimage.affine_transform(
            image, np.diag([1 / factor, 1 / factor, 1]), [shift, shift, 0], order=1
        )
    return total / (copies + 1)


def pixelated(image, side):
    box = Image.Resampling.BOX
    picture = Image.fromarray(to_bytes(image)).resize((side, side), box).resize((32, 32), box)
    return np.asarray(picture) / 255


def compressed(image, quality):
    file = io.BytesIO()
    Image.fromarray(to_bytes(image)).save(file, "JPEG", quality=quality)
    return np.asarray(Image.open(file)) / 255


REFERENCES = {
    "gaussian_blur": (
        lambda x, sigma: filters.gaussian(x, sigma, channel_axis=-1),
        [0.4, 0.6, 0.7, 0.8, 1],
    ),
    "defocus_blur": (defocused, [(0.3, 0.4), (0.4, 0.5), (0.5, 0.6), (1, 0.2), (1.5, 0.1)]),
    "zoom_blur": (zoomed, [7, 12, 16, 21, 26]),
    "contrast": (lambda x, c: c * x + (1 - c) * x.mean((0, 1)), [0.75, 0.5, 0.4, 0.3, 0.15]),
    "brightness": (lambda x, c: hsv_changed(x, 2, 1, c), [0.05, 0.1, 0.15, 0.2, 0.3]),
    "saturate": (
        lambda x, a, b: hsv_changed(x, 1, a, b),
        [(0.3, 0), (0.1, 0), (1.5, 0), (2, 0.1), (2.5, 0.2)],
    ),
    "jpeg_compression": (compressed, [80, 65, 58, 50, 40]),
    "pixelate": (pixelated, [30, 28, 27, 24, 20]),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_batches_match_a_one_image_reference(name):
    x = pictures(2)
    x[0, 0, :3] = np.array([0, 0.5, 1])[:, None]  # black, grey and white have no hue
    reference, levels = REFERENCES[name]
    tolerance = 2 / 255 if name == "pixelate" else 1e-4  # Pillow rounds bytes at every step
    for severity, level in enumerate(levels, 1):
        constants = level if isinstance(level, tuple) else (level,)
        expected = [reference(image.astype(float), *constants) for image in x]
        np.testing.assert_allclose(corrupt(x, name, severity), expected, atol=tolerance)


def test_motion_blur_draws_a_point_into_a_line_within_45_degrees():
    x = flat(0, 200)
    x[:, 16, 16] = 1
    trails = corrupt(x, "motion_blur", 5)[..., 0]
    np.testing.assert_allclose(trails.sum(axis=(1, 2)), 1, atol=1e-5)
    down, right = (np.einsum("nhw,hw->n", trails, axis - 16) for axis in np.indices((32, 32)))
    angles = np.degrees(np.arctan(down / right))
    assert -45.1 < angles.min() < -35
    assert 35 < angles.max() < 45.1
    steps = np.arange(19)
    length = np.average(steps, weights=np.exp(-0.5 * (steps / 2.5) ** 2))
    assert np.hypot(down, right).mean() == pytest.approx(length, rel=0.05)


def ramps(count, side):
    """Images whose first two channels give each pixel's row and column."""
    rows, columns = np.indices((side, side)) / (side - 1)
    return np.repeat(np.stack([rows, columns, 0 * rows], -1)[None], count, axis=0)


def test_glass_blur_moves_pixels_by_at_most_one_place_a_pass():
    x = ramps(4, 32)
    for severity, passes in ((1, 1), (4, 2)):
        moved = np.abs(corrupt(x, "glass_blur", severity) - x) * 31
        assert moved.max() == pytest.approx(passes, abs=0.01)


def test_mild_elastic_transform_is_affine_and_severe_is_not():
    x = ramps(20, 32)
    bends = {
        severity: np.diff(
            corrupt(x, "elastic_transform", severity)[:, 10:22, 10:22] * 31, 2, axis=1
        )
        for severity in (1, 5)
    }
    assert np.abs(bends[1]).max() < 1e-3
    assert np.abs(bends[5]).mean() > 0.1


@pytest.mark.parametrize("name", ["elastic_transform", "glass_blur", "motion_blur"])
def test_displacements_keep_their_share_of_a_larger_image(name):
    small, large = ramps(60, 32), ramps(30, 96)
    moved = np.abs(corrupt(small, name, 5) - small).mean()
    assert np.abs(corrupt(large, name, 5) - large).mean() == pytest.approx(moved, rel=0.5)
    assert np.abs(corrupt(large, name, 5, scale=1) - large).mean() < 0.5 * moved


def test_fog_spans_its_strength_and_is_smooth():
    fogged = corrupt(flat(0.5), "fog", 4)
    np.testing.assert_allclose(fogged.max(axis=(1, 2, 3)), 0.5, atol=1e-5)
    np.testing.assert_allclose(fogged.min(axis=(1, 2, 3)), 0.5 * 0.5 / 1.5, atol=1e-5)
    assert np.abs(np.diff(fogged, axis=1)).mean() < 0.03


def test_snow_is_a_whitened_image_under_flakes_and_their_half_turn():
    snowy = corrupt(flat(0.1), "snow", 2)
    assert snowy.min() == pytest.approx(0.9 * 0.1 + 0.1 * 0.65, abs=1e-5)
    np.testing.assert_allclose(snowy, snowy[:, ::-1, ::-1], atol=1e-6)
    assert np.abs(np.diff(snowy, axis=1)).mean() < np.abs(np.diff(snowy, axis=2)).mean()


@pytest.mark.parametrize(("severity", "colour"), [(2, (175, 238, 238)), (5, (63, 42, 20))])
def test_spatter_covers_a_little_in_its_liquids_colour(severity, colour):
    pixels = corrupt(flat(0), "spatter", severity).reshape(-1, 3)
    wet = pixels[pixels[:, 0] > 0]
    assert 0.02 < len(wet) / len(pixels) < 0.2
    assert np.allclose(wet / wet[:, :1], np.divide(colour, colour[0]), atol=1e-4)


def test_frost_adds_a_bluish_texture_to_a_dimmed_image():
    frost = corrupt(flat(0), "frost", 5)
    np.testing.assert_allclose(corrupt(flat(0.4), "frost", 5), 0.75 * 0.4 + frost, atol=1e-6)
    assert 0.3 < frost.max() <= 0.4501
    assert (np.diff(frost.mean(axis=(0, 1, 2))) > 0).all()


@pytest.mark.parametrize(
    ("images", "options", "message"),
    [
        (flat(0.5), {"name": "fogg"}, "Did you mean 'fog'"),
        (flat(0.5), {"severity": 0}, "`severity`"),
        (flat(0.5), {"severity": 2.5}, "`severity`"),
        (flat(0.5), {"seed": -1}, "`seed`"),
        (flat(0.5), {"scale": 0}, "`scale`"),
        (flat(0.5), {"value_range": (1, 0)}, "`value_range`"),
        (to_bytes(flat(0.5)), {"value_range": (0, 1000)}, "uint8 holds"),
        (flat(200), {}, r"value_range=\(0, 255\)"),
        (flat(-1), {}, "before standardising"),
        (flat(np.nan), {}, "NaN"),
        (np.zeros(9), {}, "count, height, width"),
        (np.zeros((2, 3, 32, 32)), {}, "channels last"),
        (np.array([["a"]]), {}, "integers or floats"),
    ],
)
def test_bad_arguments_are_named(images, options, message):
    with pytest.raises(ValueError, match=message):
        corrupt(images, **{"name": "fog", **options})
