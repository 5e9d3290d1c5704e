"""Alibaba's CSV files, as spreadsheets save them."""

import pytest

from tests.replay.commands import NODES, PODS, failure, warnings

PLACED = [
    ["pair", "large", "0|1"],
    ["picky", "", ""],
    ["half", "small", "0"],
    ["hungry", "", ""],
    ["plain", "large", ""],
]
FORMS = {
    "plain": lambda text: text,
    "bom and crlf": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "utf-16 tabs": lambda text: text.replace(",", "\t").encode("utf-16"),
    "utf-16 without a bom": lambda text: text.encode("utf-16-le"),
    "big-endian utf-16": lambda text: text.encode("utf-16-be"),
    "header case": lambda text: text.replace("cpu_milli", " CPU Milli ").replace("sn,", "SN,"),
    "title and blank rows": lambda text: (
        "Export, März\n\n".encode("cp1252") + text.replace("\n", "\n,,\n").encode()
    ),
    "number formats": lambda text: text.replace(",2000,", ',"2,000",').replace(",1024,", ",1024.0,"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_placements(folder, form):
    assert folder.placements(*folder.csv(FORMS[form](NODES), FORMS[form](PODS)), "--fill") == PLACED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("7000", "lots", "pods.csv, line 5, column cpu_milli: 'lots' is not a number"),
        ("7000", "-1", "pods.csv, line 5, column cpu_milli"),
        ("7000", "7.000", "could have decimals or thousands"),
        ("7000", "", "pods.csv, line 5, column cpu_milli: the cell is empty"),
        (",200,", ",1200,", "line 5, column gpu_milli: '1200' is not a whole number from 0 to 1000"),
        (",200,", ",0,", "line 5, column gpu_milli: it is 0 but num_gpu is 1"),
        (",200,", ",200,,extra", "line 5: it has 7 cells"),
        ("num_gpu", "gpus", "pods.csv, line 1: no column num_gpu"),
        ("large", "small", "nodes.csv, line 3, column sn: small is already at"),
        (",T4\n", ",\n", "nodes.csv, line 2, column model"),
        (PODS, "", "pods.csv: the file is empty"),
    ],
)
def test_a_bad_cell_is_named(folder, old, new, message):
    assert message in failure(*folder.csv(NODES.replace(old, new), PODS.replace(old, new)), "--fill")


def test_a_share_between_percents_is_rounded_up_with_a_warning(folder):
    assert "line 5: HAMi counts whole percents, so gpu_milli 125 is taken as 130" in warnings(
        *folder.csv(pods=PODS.replace(",200,", ",125,")), "--fill"
    )
