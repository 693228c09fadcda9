import numpy as np
import pandas as pd
import pytest

from keras_shift.data import DataError, DataWarning, read_jigsaws, read_recordings, read_strokerehab

FRAMES = np.arange(8 * 76).reshape(8, 76) / 4 - 9


def write_trial(root, trial, transcription=None, frames=FRAMES):
    home = root / trial[:-5]
    kinematics = home / "kinematics" / "AllGestures" / f"{trial}.txt"
    kinematics.parent.mkdir(parents=True, exist_ok=True)
    kinematics.write_text("".join(f"    {'   '.join(map(str, row))} \n" for row in frames))
    if transcription is not None:
        (home / "transcriptions").mkdir(exist_ok=True)
        (home / "transcriptions" / f"{trial}.txt").write_bytes(transcription.encode())


def stroke_table(markers, orientation_word="Course"):
    channels = [
        f"{kind}_{index}"
        for kind, count in (("Flexion", 22), (orientation_word, 27), ("Accel", 27), ("Rot", 27))
        for index in range(count)
    ]
    steps = np.arange(len(markers))
    table = {"Times": steps / 100} | {name: steps + 10.0 * i for i, name in enumerate(channels)}
    return pd.DataFrame(table | {"Markers": 0, "Marker_Names": markers})


def test_npz_layout(tmp_path):
    np.savez(
        tmp_path / "walks.npz",
        signal=np.arange(8, dtype="float16").reshape(4, 2),
        label=np.array([0, -1, 1, 1], "int8"),
        subject=np.array([3, 3, 9, 9], "uint8"),
        recording=np.array([1, 1, 2, 3], "int16"),
        class_names=["sit", "walk", "run"],
        channel_names=["x", "y"],
        sample_rate_hz=50,
    )
    walks = read_recordings(tmp_path / "walks.npz")
    assert walks.signal.dtype == "float32"
    assert walks.signal[3].tolist() == [6, 7]
    assert walks.label.tolist() == [0, -1, 1, 1]
    assert (walks.subjects, walks.spans) == ((3, 9), (slice(0, 2), slice(2, 3), slice(3, 4)))
    assert (walks.class_names, walks.channel_names) == (("sit", "walk", "run"), ("x", "y"))
    assert (walks.name, walks.sample_rate_hz) == ("walks", 50)


def test_npz_names_may_be_bytes(tmp_path):
    names = [name.encode() for name in ("Gehen", "Hüpfen")]
    steps = dict.fromkeys(("signal", "label", "subject", "recording"), np.arange(2))
    np.savez(tmp_path / "walks.npz", **steps, class_names=names)
    assert read_recordings(tmp_path / "walks.npz").class_names == ("Gehen", "Hüpfen")


def test_files_that_windows_saved_again_are_read(tmp_path):
    write_trial(tmp_path, "Suturing_B001", "2 3 G1\n")
    (tmp_path / "stroke").mkdir()
    stroke_table(["reach", "idle"]).to_csv(tmp_path / "stroke" / "S001_feeding_1.csv", index=False)
    expected = read_jigsaws(tmp_path), read_strokerehab(tmp_path / "stroke")
    for path in [*tmp_path.rglob("*.txt"), *tmp_path.rglob("*.csv")]:
        path.write_text(path.read_text(), "utf-16")
    found = read_jigsaws(tmp_path), read_strokerehab(tmp_path / "stroke")
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours.signal, theirs.signal)
        np.testing.assert_array_equal(ours.label, theirs.label)


def test_npz_errors_name_the_file(tmp_path):
    path = tmp_path / "walks.npz"
    with pytest.raises(DataError, match="no file"):
        read_recordings(path)
    np.savez(path, signal=[1.0], label=[0])
    with pytest.raises(DataError, match="lacks 'subject', 'recording'"):
        read_recordings(path)
    np.savez(path, signal=[1.0], label=[0], subject=[1, 2], recording=[1])
    with pytest.raises(DataError, match=r"walks\.npz: `subject`"):
        read_recordings(path)


def test_jigsaws_spans_count_from_one_and_include_both_ends(tmp_path):
    write_trial(tmp_path, "Suturing_B001", "2 3 G1 \r\n4 4 G15 \r\n6 7 G8 \r\n\r\n")
    write_trial(tmp_path, "Needle_Passing_G002")
    write_trial(tmp_path, "Knot_Tying_I005", "1 8 G12 \r\n")
    found = read_jigsaws(tmp_path)
    np.testing.assert_array_equal(found.signal, np.tile(FRAMES, (3, 1)))
    assert found.label.tolist() == [-1, 0, 0, 14, -1, 7, 7, -1] + [11] * 8 + [-1] * 8
    assert found.subject[::8].tolist() == ["B", "I", "G"]
    assert (len(found.class_names), len(set(found.channel_names)), len(found.spans)) == (15, 76, 3)
    assert found.windows(4).groups.tolist() == ["B", "B", "I", "I"]
    assert read_jigsaws(tmp_path, tasks="Knot_Tying").subjects == ("I",)
    assert read_jigsaws(tmp_path / "Suturing").subjects == ("B",)


def test_jigsaws_span_past_the_end_is_cut_with_a_warning(tmp_path):
    write_trial(tmp_path, "Suturing_B001", "7 10 G2 \r\n")
    with pytest.warns(DataWarning, match="frame 10, but the trial has 8"):
        assert read_jigsaws(tmp_path).label.tolist() == [-1] * 6 + [1, 1]


@pytest.mark.parametrize(
    ("transcription", "frames", "message"),
    [
        ("1 2 G1", FRAMES[:, :75], "line 1 has 75 values"),
        ("1 2 G1", [FRAMES[0], ["x"] * 76], "line 2 has a value"),
        ("1 2 G1", [], "is empty"),
        ("1 2 G1\r\n0 2 G1", FRAMES, "line 2 is '0 2 G1'"),
        ("3 2 G1", FRAMES, "a last frame"),
        ("1 2 G16", FRAMES, "G1 to G15"),
        (None, FRAMES, "has a transcription"),
    ],
)
def test_broken_jigsaws_files_are_explained(tmp_path, transcription, frames, message):
    write_trial(tmp_path, "Suturing_B001", transcription, frames)
    with pytest.raises(DataError, match=message):
        read_jigsaws(tmp_path)


def test_missing_recordings_say_where_to_get_them(tmp_path):
    with pytest.raises(DataError, match=r"jhu\.edu.*Suturing_B001\.txt"):
        read_jigsaws(tmp_path / "absent")
    with pytest.raises(DataError, match=r"simtk\.org"):
        read_strokerehab(tmp_path / "absent")
    write_trial(tmp_path, "Suturing_B001", "1 2 G1")
    with pytest.raises(DataError, match="no JIGSAWS trial of Knot_Tying"):
        read_jigsaws(tmp_path, tasks=["Suturing", "Knot_Tying"])


@pytest.mark.parametrize("orientation_word", ["Course", "Angle"])
def test_strokerehab_fills_markers_forward_and_drops_orientation(tmp_path, orientation_word):
    markers = [None, "r_Reach_1", None, " ", "RETRACT", "end", None, "l rest", "Stabilize"]
    table = stroke_table(markers, orientation_word)
    table.to_csv(tmp_path / "S01_face wash_1.csv", index=False)
    (tmp_path / "more").mkdir()
    respelled = table.rename(columns=lambda name: name.upper().replace("_", ""))
    respelled.to_csv(tmp_path / "more" / "S 2_drinking.CSV")

    found = read_strokerehab(tmp_path)
    assert found.label.tolist() == [-1, 1, 1, 1, 2, -1, -1, 0, 3] * 2
    assert found.class_names == ("idle", "reach", "reposition", "stabilize", "transport")
    assert found.subjects == ("S 2", "S01")
    for start in (0, 9):
        assert (found.signal[start] / 10).tolist() == [*range(22), *range(49, 103)]
    assert read_strokerehab(tmp_path, orientation=True).signal.shape == (18, 103)


def test_strokerehab_prefers_the_class_column(tmp_path):
    table = stroke_table(["reach"] * 3).assign(Class=["transport", None, "idle"])
    table.to_csv(tmp_path / "S1_a.csv", index=False)
    found = read_strokerehab(tmp_path)
    assert found.label.tolist() == [4, -1, 0]
    assert found.signal.shape == (3, 76)


def test_strokerehab_interpolates_gaps_with_a_warning(tmp_path):
    table = stroke_table(["reach"] * 4).assign(Flexion_0=[np.nan, 2, np.nan, 8])
    table.to_csv(tmp_path / "S1_a.csv", index=False)
    with pytest.warns(DataWarning, match="2 missing values"):
        assert read_strokerehab(tmp_path).signal[:, 0].tolist() == [2, 2, 5, 8]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.drop(columns="Marker_Names"), "neither a `class`"),
        (lambda table: table.drop(columns="Rot_3"), "differ in the columns 'rot3'"),
        (lambda table: table.assign(Rot_3=["1", "oops"]), "line 3: 'rot3' is 'oops'"),
        (lambda table: table.assign(Rot_3=np.nan), "no values for 'rot3'"),
        (lambda table: table.assign(ROT3=1), "several columns"),
        (lambda table: table[:0], "no rows"),
        (lambda table: table.assign(Marker_Names=np.nan), "No step .* has a label"),
    ],
)
def test_broken_strokerehab_files_are_explained(tmp_path, change, message):
    table = stroke_table(["start", None])
    table.to_csv(tmp_path / "S1_a.csv", index=False)
    change(table).to_csv(tmp_path / "S2_a.csv", index=False)
    with pytest.raises(DataError, match=message):
        read_strokerehab(tmp_path)


def test_strokerehabs_coded_labels_are_no_channels(tmp_path):
    table = stroke_table(["reach", "idle"]).assign(reach=[1, 0], idle=[0, 1], segment=[1, 2])
    table.to_csv(tmp_path / "S1_a.csv", index=False)
    assert read_strokerehab(tmp_path).signal.shape == (2, 76)
    assert read_strokerehab(tmp_path, orientation=True).signal.shape == (2, 103)
