"""KEEL and ARFF files."""

import numpy as np
import pytest

from keras_shift.data import DataError

CLEAN = """\
@relation plants
@attribute height real [0.5, 9.0]
@attribute soil {sand, clay, peat}
@attribute leaves integer [1, 9]
@attribute kind {tree, shrub, moss}
@inputs height, soil, leaves
@outputs kind
@data
9.0, clay, 4, tree
.5, sand, ?, shrub
1.250, ?, 9, shrub
"""
ROLES = "@inputs height, soil, leaves\n@outputs kind\n"


def test_a_clean_file(read):
    dataset = read(CLEAN)
    assert dataset.feature_names == ("height", "soil=sand", "soil=clay", "soil=peat", "leaves")
    np.testing.assert_array_equal(
        dataset.x, [[9, 0, 1, 0, 4], [0.5, 1, 0, 0, np.nan], [1.25, 0, 0, 0, 9]]
    )
    assert (dataset.class_names, dataset.y.tolist()) == (("tree", "shrub", "moss"), [0, 1, 1])
    assert dataset.summary()["classes"] == {"tree": 1, "shrub": 2}
    assert dataset.summary()["absent_classes"] == ["moss"]


SAME = {
    "no roles": CLEAN.replace(ROLES, ""),
    "only inputs": CLEAN.replace("@outputs kind\n", ""),
    "only outputs": CLEAN.replace("@inputs height, soil, leaves\n", ""),
    "singular": CLEAN.replace("puts", "put"),
    "capitals": CLEAN.replace("@attribute", "@ATTRIBUTE").replace("real", "REAL"),
    "roles in another case": CLEAN.replace(ROLES, ROLES.upper()),
    "roles without commas": CLEAN.replace("height, soil, leaves", "height soil leaves"),
    "no spaces": CLEAN.replace(" [", "[").replace(" {", "{").replace(", ", ","),
    "tabs": CLEAN.replace(" ", "\t"),
    "no ranges": CLEAN.replace(" [0.5, 9.0]", "").replace("integer [1, 9]", "numeric"),
    "no type": CLEAN.replace("real ", ""),
    "type before values": CLEAN.replace("kind {", "kind nominal {"),
    "no relation": CLEAN.replace("@relation plants\n", ""),
    "quoted names": CLEAN.replace("height", "'height, real'"),
    "names with spaces": CLEAN.replace("height", "real height [m]"),
    "quoted values": CLEAN.replace("clay", "'clay, wet'"),
    "double quotes": CLEAN.replace("tree", '"tree"'),
    "value case": CLEAN.replace("4, tree", "4, Tree"),
    "null": CLEAN.replace("?", "<null>"),
    "comments": "% about\n\n" + CLEAN.replace("@data\n", "@data\n% rows\n\n") + "%\n",
    "description": "Plants, measured in May\n\n" + CLEAN,
    "wrapped lists": CLEAN.replace("sand, clay", "sand,\n clay").replace("soil, l", "soil,\nl"),
    "closing commas": CLEAN.replace("shrub\n", "shrub,\n"),
    "rows with spaces": CLEAN.split("@data")[0]
    + "@data"
    + CLEAN.split("@data")[1].replace(",", ""),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "NA as a declared value": CLEAN.replace("clay", "NA"),
}


@pytest.mark.parametrize("variant", SAME)
def test_other_spellings(read, assert_same, variant):
    assert_same(read(SAME[variant]), read(CLEAN))


def test_the_output_need_not_be_last(read):
    dataset = read(CLEAN.replace(ROLES, "@inputs soil, kind\n@outputs height\n"))
    assert (dataset.task, dataset.y.tolist()) == ("regression", [9, 0.5, 1.25])
    assert ([c.name for c in dataset.columns], list(dataset.dropped)) == (
        ["soil", "kind"],
        ["leaves"],
    )


def test_a_file_without_a_target(read):
    content = CLEAN.replace(ROLES, "@inputs height, soil, leaves, kind\n")
    assert (read(content).y, read(content).task) == (None, "unsupervised")
    assert read(content).summary()["features"] == 4
    assert read(content, target="kind").y.tolist() == [0, 1, 1]


def test_several_outputs_need_a_choice_and_the_others_are_no_inputs(read):
    content = CLEAN.replace(ROLES, "@inputs height, leaves\n@outputs soil, kind\n")
    with pytest.raises(DataError, match='`target="soil"`'):
        read(content)
    assert read(content, target="kind").feature_names == ("height", "leaves")


def test_unlabeled_is_no_class(read):
    dataset = read(CLEAN.replace("moss", "unlabeled").replace("9, shrub", "9, unlabeled"))
    assert (dataset.class_names, len(dataset.x)) == (("tree", "shrub"), 2)
    assert (dataset.summary()["rows"], dataset.summary()["unlabelled"]) == (3, 1)


def test_a_pair_shares_one_coding(read, tmp_path):
    header = (
        CLEAN.split("9.0, clay")[0].replace("tree, shrub", "shrub, tree").replace("peat", "mud")
    )
    (tmp_path / "p-5-1tra.dat").write_text(CLEAN)
    (tmp_path / "p-5-1tst.dat").write_text(header + "2, mud, 1, tree\n")
    train, test = read(tmp_path / "p-5-1tra.dat"), read(tmp_path / "p-5-1tst.dat")
    assert (train.feature_names, train.class_names) == (test.feature_names, test.class_names)
    assert train.x_test.tolist() == test.x.tolist() == [[2, 0, 0, 0, 1, 1]]
    assert train.y_test.tolist() == test.y.tolist() == [0]
    assert (len(train.x), test.x_test, test.summary()["missing"]) == (3, None, 0)

    (tmp_path / "p-5-1tst.dat").write_text(header + "2, mud, x, tree\n")
    with pytest.raises(DataError, match=r"1tst\.dat, line 9"):
        read(tmp_path / "p-5-1tra.dat")


BROKEN = {
    "line 9: 'cly' in column 'soil' is not among.*Did you mean 'clay'": ("0, clay", "0, cly"),
    "line 9: 'four' in column 'leaves' is not a number": ("4,", "four,"),
    "line 11: 3 fields": ("?, 9", "9"),
    "line 2: the attribute .* needs a name and then a type": ("real [0.5, 9.0]", "complex"),
    "line 3: the list on this line does not end": ("peat}", "peat"),
    "line 4: .*Did you mean '@attribute'": ("@attribute leaves", "@atribute leaves"),
    "line 7: 'knd' is not a declared attribute": ("@outputs kind", "@outputs knd"),
    "line 8: .*Is @data missing": ("@data\n", ""),
    "line 8: the rows must start below @data": ("@data\n", "@data "),
    "line 7: the file ends before @data": (CLEAN[CLEAN.index("@data") :], ""),
    "line 9: sparse rows": ("9.0, clay, 4, tree", "{0 9.0}"),
}


@pytest.mark.parametrize("message", BROKEN)
def test_a_broken_file(read, message):
    with pytest.raises(DataError, match=r"plants\.dat, " + message):
        read(CLEAN.replace(*BROKEN[message]), name="plants.dat")
