import csv
import io

import numpy as np
import pytest

from smoothcert.errors import InputError

X = np.array([[1.5, -2], [1234.25, 0.004], [0, 7]], np.float32)
CLEAN = "a,b,label\n1.5,-2,0\n1234.25,0.004,2\n0,7,1\n"


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("\n", ",,\n\n") + ",,,\n",
        CLEAN.replace(",", " , ").strip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "|"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", ";").replace(".", ","),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Measurements, spring\nExported 2024-01-05\n\n" + CLEAN,
        "Batch,7\n" + CLEAN,
        "# a,b,label\n1.5e+00,-2.0e+00,0.0e+00\n# checked\n1.23425E3,4e-3,2.0\n0,+7,1\n",
        '"Class ","a","b"\n"0","1.5","−2"\n"2","1,234.25",".004"\n"1","0","7."\n',
        'a,b,target\n"1,5",(2),0\n"1.234,25","0,004",2\n0,7,1\n',
        "a;b;y\n1,5;-2;0\n1\u00a0234,25;0,004;2\na;b;y\nFALSE;7;1\n",
        ",a,b,label\n0,1.5,-2,0\n1,1234.25,0.004,2\n2,0,7,1\n",
        ",ID,a,,b,label\n,p1,1.5,,-2,0\n,p2,1234.25,,0.004,2\n,p3,0,,7,1\n",
        "0,1,label\n1.5,-2,0\n1234.25,0.004,2\n0,7,1\n",
        "x,y,label\n1.5,-2,0\n1234.25,0.004,2\n0,7,1\n",
        "a,b,species\n1.5,-2,ant\n1234.25,0.004,eel\n0,7, cat\n",
        "1.5,-2,ant\n1234.25,0.004,eel\n0,7,cat\n",
    ],
)
def test_a_table_as_people_save_it_reads_as_the_clean_one(load, text):
    dataset = load(text)
    np.testing.assert_array_equal(dataset.take(range(len(dataset))), X, strict=True)
    assert dataset.labels.tolist() == [0, 2, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN + "1,,0\n", "line 5, column 'b', the empty cell is a missing"),
        (CLEAN + "NaN,1,0\n", "line 5, column 'a', 'NaN' is a missing"),
        (CLEAN + "#N/A,#N/A,#N/A\n", "line 5, column 'a', '#N/A'"),
        (CLEAN + "1e99,1,0\n", "too large for float32"),
        (CLEAN + "5%,1,0\n", "'5%' is not a plain number"),
        (CLEAN + "1_0,1,0\n", "'1_0' is not a plain number"),
        (CLEAN + "1,2\n", "label of line 5 is missing"),
        (CLEAN + "1,2,3,4\n", "line 5, a cell lies outside"),
        (CLEAN + '"1,5",2,0\n', "line 5, column 'a', '1,5' does not fit the decimal point"),
        (CLEAN + "1,2,0.5\n", "label of line 5 is 0.5"),
        (CLEAN + "Total,1,3\n", "line 5.*'Total'"),
        ("id,a,label\n1,0.5,0\n2,0.5,1\nTotal,1,1\n", "line 4, 'Total' marks a summary"),
        ("a,b,label\ncm,kg,\n1.5,2,0\n2.5,3,1\n", "line 2, column 'a', 'cm'"),
        ("a,b,label\nNA,NA,ant\n1.5,2,cat\n", "line 2"),
        ("NA,NA,ant\n1.5,2,cat\n2.5,2,cat\n", "line 1"),
        ("1.5,,\n1.5,2,0.5\n2.5,2,0.5\n", "line 1"),
        ("a;label\n1.234;0\n5;1\n", "line 2, '1.234' could be 1.234 or 1234"),
        ('a,label\n"1,234",0\n5,1\n', "could be 1234 or 1.234"),
        ("1.5,2.5,0\n2.5,3.5,1\n", "whether the labels are in column 3"),
        ("a,b,quality\n1.5,2.5,0\n2.5,3.5,1\n", "column 'quality'"),
        ("a,label,target\n1.5,2,0\n2.5,3,1\n", "'label' or 'target'"),
        ("0,1\n1.5,2.5\n", "header or an input"),
        ("a,a,label\n1,2,0\n", "'a' twice"),
        ("a,b,label\n", "no rows of numbers"),
        ("file,label\na.png,1\nb.png,0\n", "'a.png'"),
        (CLEAN.encode("utf-16"), "CSV UTF-8"),
        (CLEAN.replace("a,", "é,").encode("cp1252"), "CSV UTF-8"),
    ],
)
def test_what_is_wrong_or_ambiguous_is_named(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text)


def test_a_table_of_nothing_but_repeated_headers_is_refused(load):
    with pytest.raises(InputError, match="no rows"):
        load(b";\r\r;y;+4;\r\r;y;+4")


def test_options_settle_what_is_ambiguous(load):
    assert load("a;label\n1.250;0\n", decimal="comma").take([0]).tolist() == [[1250]]
    assert load("a;label\n1.250;0\n", decimal="point").take([0]).tolist() == [[1.25]]
    for column in ("3", "last"):
        assert load("1.5,2.5,4\n2.5,3.5,1\n", labels=column).labels.tolist() == [4, 1]
    assert load("1.5,2.5,4\n", labels="none").shape == (3,)
    dataset = load("name,a,Quality\nAl,1.5,3\n", labels="quality", ignore=("name",))
    assert (dataset.take([0]).tolist(), dataset.labels.tolist()) == ([[1.5]], [3])
    with pytest.raises(InputError, match="'a', 'b', 'label'"):
        load(CLEAN, labels="kind")


@pytest.mark.parametrize("header", ["", "0,1,2,3\n", "f0,f1,f2,f3\n", "# made by savetxt\n"])
def test_a_table_without_labels(load, header):
    dataset = load(header + "0.5,1,2,3.5\n1.5,1,2,3\n")
    assert (dataset.take([0, 1]).tolist(), dataset.labels) == ([[0.5, 1, 2, 3.5], [1.5, 1, 2, 3]], None)


def test_the_test_table_of_an_archive_is_read(load):
    assert len(load({"train.csv": CLEAN + "1,2,0\n", "test.csv": CLEAN, "README.md": "1 2"})) == 3


@pytest.mark.parametrize("seed", range(40))
def test_random_tables_come_back_exactly(load, seed):
    rng = np.random.default_rng(seed)
    count, width = rng.integers(1, 70), rng.integers(1, 6)
    x = (rng.normal(size=(count, width)) * 10.0 ** rng.integers(-8, 8, (count, width))).astype(np.float32)
    y, at, mark = rng.integers(0, 4, count).tolist(), rng.integers(0, width + 1), rng.choice([".", ","])
    rows = [
        [f"f{column}" for column in range(width)],
        *([repr(value).replace(".", mark) for value in row] for row in x.tolist()),
    ]
    text = io.StringIO()
    writer = csv.writer(
        text, delimiter=str(rng.choice(list(",;\t|"))), quoting=int(rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]))
    )
    writer.writerows([*row[:at], label, *row[at:]] for row, label in zip(rows, ["label", *y], strict=True))
    dataset = load(text.getvalue())
    np.testing.assert_array_equal(dataset.take(range(count)), x, strict=True)
    assert (len(dataset), dataset.labels.tolist()) == (count, y)
