"""Group structures, their text form and their conversion to trees and graphs."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from structured_oracles import membership

import spdict

TEXT = "# a comment\n0 1.5 [0] -> 1 2\n1 [1 2]\n2 2e-1 [3] ->\n"
NODES = [(0, 1.5, [0], [1, 2]), (1, 1.0, [1, 2], []), (2, 0.2, [3], [])]


@pytest.mark.parametrize(
    "text",
    [
        TEXT,
        TEXT.replace("\n", "\r\n\r\n"),
        TEXT.replace("\n", "\r"),
        TEXT.replace(" ", "\t"),
        TEXT.replace(" ", "\N{NO-BREAK SPACE}"),
        TEXT.replace("\n", "  # Größe [cm] -> 9\n"),
        TEXT.replace(" [", "[").replace(" -> ", "->"),
        TEXT.replace("1 2", "1,2"),
        TEXT.replace("1 2", "1 " + " " * 1100 + "2"),
    ],
    ids=range(9),
)
def test_ways_to_write_the_same_nodes(text, tmp_path):
    assert spdict.groupStructOfString(text) == NODES
    for encoding in "utf-8", "utf-8-sig":
        (tmp_path / "groups").write_bytes(text.encode(encoding))
        assert spdict.readGroupStruct(tmp_path / "groups") == NODES


def test_files(tmp_path):
    path = tmp_path / "groups.txt"
    with pytest.raises(FileNotFoundError):
        spdict.readGroupStruct(path)
    path.write_bytes(f"# Größe\n{TEXT}".encode("cp1252"))
    assert spdict.readGroupStruct(str(path)) == NODES
    path.write_text(TEXT, "utf-16")
    with pytest.raises(ValueError, match=r"groups.txt \(read as UTF-8\), line 1"):
        spdict.readGroupStruct(path)
    path.write_text("")
    assert spdict.readGroupStruct(path) == []


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("3 [a]", "a variable must be a whole number from 0 up, not 'a'"),
        ("3 [-1]", "a variable"),
        ("3 [0,,1]", "a variable"),
        ("3 [] -> 1.5", "a child"),
        ("x []", "the id"),
        ("3 1,5 []", "the weight .* not '1,5'"),
        ("3 -1 []", "the weight"),
        ("3 1e999 []", "the weight"),
        ("3 1 2", "expected"),
        ("3 [4] 5", "expected"),
        ("3 [4", "expected"),
        ("3 [4] -> 5 6 [7]", "expected"),
        ("1 []", "node 1 is already defined on line 3"),
    ],
)
def test_an_error_gives_the_line(line, message):
    with pytest.raises(ValueError, match=f"^line 6: {message}"):
        spdict.groupStructOfString(f"{TEXT}\n{line}")


def written(nodes, rng):
    def space():
        return rng.choice(["", " ", "\t", "   "])

    def listed(numbers):
        return rng.choice([" ", ",", " , ", "\t"]).join(map(str, numbers))

    return "".join(
        f"{space()}{node} {weight!r}{space()}[{space()}{listed(variables)}{space()}]"
        + f"{space()}->{space()}{listed(children)}" * bool(children or rng.integers(2))
        + rng.choice(["\n", "\r\n", " # [1]\n", "\n\n"])
        for node, weight, variables, children in nodes
    )


def test_random_nodes_survive_being_written_and_read(rng):
    for size in rng.integers(0, 6, 100):
        nodes = [
            (node, float(10 ** rng.normal(0, 9)), *(rng.integers(0, 9999, k).tolist() for k in ks))
            for node, ks in zip(rng.permutation(size), rng.integers(0, 4, (size, 2)), strict=True)
        ]
        assert spdict.groupStructOfString(written(nodes, rng)) == nodes


def test_damaged_text_is_read_or_refused_at_the_damaged_line(rng):
    alphabet, outcomes = [*"0123456789[]->#.,e+ \tx\0²٣", "", ""], set()
    for _ in range(2000):
        lines, damaged = [list(line) for line in TEXT.splitlines()], rng.integers(4)
        for place in rng.integers(len(lines[damaged]), size=rng.integers(1, 4)):
            lines[damaged][place] = alphabet[rng.integers(len(alphabet))]
        try:
            nodes = spdict.groupStructOfString("\n".join(map("".join, lines)))
        except ValueError as error:
            outcomes.add("refused")
            named = re.findall(r"line (\d+)", str(error))
        else:
            outcomes.add("read")
            named = [str(damaged + 1)]
            assert all(node in nodes for line, node in enumerate(NODES, 1) if line != damaged)
            assert all(0 <= weight < np.inf for _, weight, _, _ in nodes)
        assert str(damaged + 1) in named
    assert outcomes == {"read", "refused"}


def test_a_regular_tree_is_numbered_level_by_level():
    children = [node[3] for node in spdict.simpleGroupTree(np.int32([2, 2]))]
    assert children == [[1, 2], [3, 4], [5, 6], [], [], [], []]
    assert spdict.simpleGroupTree([0, 5]) == spdict.simpleGroupTree([]) == [(0, 1.0, [0], [])]
    for degrees in [-1], [1.5], [10**6] * 3:
        with pytest.raises(ValueError, match="degrees"):
            spdict.simpleGroupTree(degrees)


def test_both_converters_give_the_same_groups_in_any_order_of_the_nodes():
    expected = [[1, 0, 0], [1, 1, 0], [1, 1, 0], [1, 0, 1]]
    for nodes in NODES, NODES[::-1]:
        (perm, tree, p), graph = spdict.treeOfGroupStruct(nodes), spdict.graphOfGroupStruct(nodes)
        assert (perm.size, p) == (0, 4)
        for structure in tree, graph:
            assert_array_equal(structure["eta_g"], [1.5, 1, 0.2])
            assert_array_equal(membership(structure, 4), expected)


def test_owned_variables_may_be_in_any_order_but_have_no_holes():
    tree = spdict.treeOfGroupStruct([(0, 1, [1, 0], [1]), (1, 1, [3, 2], [])])[1]
    assert tree["own_variables"].tolist() == [0, 2]
    with pytest.raises(ValueError, match="variables of node 0 are not consecutive"):
        spdict.treeOfGroupStruct([(0, 1, [0, 2], [1]), (1, 1, [1], [])])


def test_a_root_that_is_not_first_and_nodes_that_own_nothing():
    text = "3 [1]\n1 [] -> 3 4\n0 [] -> 1 2\n2 [] -> 5\n4 [0]\n5 [2]"
    perm, tree, _ = spdict.treeOfGroupStruct(spdict.groupStructOfString(text))
    assert perm.tolist() == [1, 0, 2]
    assert tree["own_variables"].tolist() == [0, 0, 2, 1, 0, 2]


def test_a_deep_tree_needs_no_recursion():
    assert spdict.treeOfGroupStruct(spdict.simpleGroupTree([1] * 3000))[2] == 3001


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0 [0] -> 2\n1 [1] -> 2\n2 [2]", "node 2 has two parents, 0 and 1"),
        ("0 [0 1] -> 1\n1 [1]", "variable 1 is owned by the nodes 0 and 1"),
    ],
)
def test_only_a_graph_may_overlap(text, message):
    nodes = spdict.groupStructOfString(text)
    assert membership(spdict.graphOfGroupStruct(nodes), 3)[-1, :2].all()
    with pytest.raises(ValueError, match=message):
        spdict.treeOfGroupStruct(nodes)


@pytest.mark.parametrize("convert", [spdict.treeOfGroupStruct, spdict.graphOfGroupStruct])
@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([], "no nodes"),
        ([(0, 1, [0])], r"gstruct\[0\] must be"),
        ([(1, 1, [0], [])], "node 1 must have an id from 0 to 0"),
        ([(0, 1, [0], []), (0, 1, [1], [])], "node 0 is defined twice"),
        ([(0, -1, [0], [])], "the weight of node 0"),
        ([(0, 1, [0.5], [])], "a variable of node 0"),
        ([(0, 1, [1], [])], "no node owns variable 0"),
        ([(0, 1, [0], [7])], "node 0 has the child 7"),
        ([(0, 1, [0], [1]), (1, 1, [1], [0])], "cycle: node 0"),
    ],
)
def test_an_invalid_structure(convert, nodes, message):
    with pytest.raises(ValueError, match=message):
        convert(nodes)
