import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from captum_api.cli.causal import _cells
from captum_api.cli.causal._edges import read_edges

NAMES = ["unit price", "région"]
EXPECTED = {"unit price": [1200.5, -3.0], "région": ["a, b", "None"]}


def read_table(*arguments, **options):
    return _cells.read_table(*arguments, **options)[0]


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    path = tmp_path_factory.mktemp("tables") / "file.csv"

    def write(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        'unit price,région\n1200.5,"a, b"\n-3,None\n',
        '\ufeffUnit_Price , RE\u0301GION\r\n\r\n1200.5, "a, b"\r\n,\r\n−3 ,None',
        "région\tid\tunit price\ra, b\t1\t1.2005e3\rNone\t2\t-3.\r",
        "sep=;\nunit price;région;\n1200,5;a, b;\n-3;None;\n",
        "Prices, by region\n\nunit price;région\n1.200,5;a, b\n-3;None\n  \n",
        'unit price,région,dose (mg; daily)\n1200.5,"a, b",1\n-3,None,2\n',
        'unit price,région\n"1,200.5","a, b",\n-3,None,\n',
        "unit price;région\n1\u00a0200.5;a, b\n-3;None\n",
    ],
)
def test_tables_as_people_save_them(write, text):
    assert read_table(write(text), NAMES).to_dict("list") == EXPECTED


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), max_size=5),
    st.sampled_from(",;\t"),
    st.sampled_from(".,"),
)
def test_numbers_come_back(write, numbers, separator, decimal):
    numbers = [0.5, *numbers]
    lines = [f'"{repr(x).replace(".", decimal)}"{separator}z' for x in numbers]
    table = read_table(write("\n".join([f"x{separator}other", *lines])), ["x"])
    assert table["x"].tolist() == numbers


def test_options_settle_what_is_ambiguous(write):
    path = write("x;y\n1.234;NA\n2;EU\nn/a;\n")
    assert read_table(path, ["x"], decimal=",")["x"].fillna(0).tolist() == [1234, 2, 0]
    assert read_table(path, ["x"], decimal=".")["x"].iloc[0] == 1.234
    assert read_table(path, ["y"])["y"].dropna().tolist() == ["EU"]
    assert read_table(path, ["y"], categorical=["y"])["y"].dropna().tolist() == ["NA", "EU"]
    path = write("région\nÎle\n".encode("utf-16"))
    assert read_table(path, ["région"], encoding="utf-16")["région"].tolist() == ["Île"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("x,y\n\n", "no rows"),
        ("x,why\n1,2\n", r"\(line 1\) has no 'y'"),
        ("x,y,y\n1,2,3\n", "'y' 2 times"),
        ("x,y\n1,é\n".encode("cp1252"), "--encoding"),
        ("x,y\n1,2\n".encode("utf-16-le"), "not UTF-8"),
        ("x;y\n1.234;1\n", "line 2: '1.234' in 'x' may have a decimal mark"),
        ('x,y\n"1,234",1\n', "--decimal"),
        ("x;y\n1.5;1\n2;2,5\n", "line 2: .* decimal point, but line 3: .* comma"),
        ("x,y\n1,1\n\n2,2\nabout 3,3\n", "line 5: 'about 3' in 'x' is not a plain number"),
        ("x,y\n$1,1\n$2,2\n", r"'\$1' in 'x' is not a plain number"),
        ("x,y\nYes,1\nyes,2\n", "line 3: 'yes' in 'x' differs from 'Yes'"),
        ("x,y\n1,2\n1,5,2\n", "line 3 has more cells"),
        ('x,y\n1,"2\n3,4\n', "stray quote"),
        ("x,y\na,b\nx,y\n", "line 3 repeats the header"),
        ("id,x,y\na,1,2\nb,1,2\nTotal,2,4\n", "line 4 looks like a total"),
    ],
)
def test_bad_tables_name_the_cause(write, content, message):
    with pytest.raises(ValueError, match=message):
        read_table(write(content), ["x", "y"])


@pytest.mark.parametrize(
    "text",
    [
        "source,target\nNA,1\n1,y z\n",
        "\ufeff Target ;SOURCE;why\r\n1; NA;\r\n;;\r\ny z;1;known\r\n",
        "My graph\nsource\ttarget\nNA\t1\n\n1\ty z",
    ],
)
def test_edge_lists_as_people_save_them(write, text):
    assert read_edges(write(text)) == [("NA", "1"), ("1", "y z")]


@pytest.mark.parametrize(
    ("text", "message"),
    [("a,b\nb,c\n", "no 'source'. It has: 'a', 'b'"), ("source,target\na,b\nc\n", "line 3")],
)
def test_bad_edge_lists(write, text, message):
    with pytest.raises(ValueError, match=message):
        read_edges(write(text))


def observations(n_rows=300, seed=0):
    generator = np.random.default_rng(seed)
    columns = {"x": generator.lognormal(size=n_rows), "y": generator.normal(size=n_rows)}
    return pd.DataFrame(columns | {"note": "ok"}).round(3)


@pytest.mark.parametrize("label", ["All", "", "Summe"])
@pytest.mark.parametrize("n_rows", [12, 300])
@pytest.mark.parametrize("place", [0, 5, None])
def test_a_total_is_known_by_its_numbers(write, label, n_rows, place):
    frame = observations(n_rows)
    lines, place = frame.to_csv(index=False).splitlines(), n_rows if place is None else place
    lines.insert(place + 1, f"{frame['x'].sum():.1f},{frame['y'].sum():.3f},{label}")
    with pytest.raises(ValueError, match=f"line {place + 2} looks like a total"):
        read_table(write("\n".join(lines)), ["x", "y"])
    assert len(read_table(write("\n".join(lines)), ["x", "y"], keep_totals=True)) == n_rows + 1


@pytest.mark.parametrize(
    "summaries",
    [
        lambda rows: [rows.mean()],
        lambda rows: [rows.sum(), rows.mean(), rows.std()],
        lambda rows: [{"x": rows["x"].sum()}],
        lambda rows: [{"x": rows["x"].sum(), "y": rows["y"].mean()}],
        lambda rows: [rows[:20].sum(), rows[20:].sum(), rows.sum()],
    ],
)
def test_other_summaries_below_a_table(write, summaries):
    rows = observations(40)[["x", "y"]]
    table = pd.concat([rows, pd.DataFrame(map(dict, summaries(rows)))])
    with pytest.raises(ValueError, match=r"line 4[24] looks like a total"):
        read_table(write(table.to_csv(index=False)), ["x", "y"])


def test_observations_are_not_taken_for_totals(write):
    generator = np.random.default_rng(0)
    for _ in range(4):
        normal = generator.normal(size=(30, 2))
        for values in (
            normal - normal.mean(0),
            normal.round(),
            np.exp(2 * normal).round(1),
            generator.poisson(0.1, (30, 2)),
            np.arange(60).reshape(30, 2),
            np.zeros((30, 2)),
        ):
            table = pd.DataFrame(values, [*range(29), "Total"], ["x", "y"])
            assert len(read_table(write(table.to_csv()), ["x", "y"])) == 30


@pytest.mark.parametrize("second", [52, 251])
@pytest.mark.parametrize("closing", ['ok"', '"ok', "ok"])
def test_stray_quotes_take_in_no_rows(write, second, closing):
    lines = observations().to_csv(index=False).splitlines()
    lines[51], lines[second] = lines[51].replace("ok", '"ok'), lines[second].replace("ok", closing)
    with pytest.raises(ValueError, match="line 52 opens a quote"):
        read_table(write("\n".join(lines)), ["x", "y"])


def test_a_cell_may_hold_line_breaks_and_inches(write):
    text = 'x,note,y\n1,"two, or\n\nthree lines",2\n4,5" disk,8\n7,"say ""hi""",3\n'
    table = read_table(write(text), ["x", "y"])
    assert table.to_dict() == {"x": {2: 1, 5: 4, 6: 7}, "y": {2: 2, 5: 8, 6: 3}}


@pytest.mark.parametrize(
    "form", ["{} kg", "{}kg", "{}.5 °C", "{} kg/m2", "USD {}", "R$ {}", "{} %"]
)
def test_units_are_no_categories(write, form):
    path = write("\n".join(["x,y", *(f"{form.format(72 + i % 5)},a" for i in range(30))]))
    with pytest.raises(ValueError, match=r"line 2: .*72.* is not a plain number"):
        read_table(path, ["x", "y"])
    assert read_table(path, ["x"], categorical=["x"])["x"].nunique() == 5


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd", "3rd"],
        ["Q1", "Q2", "Q3", "Q4"],
        ["18-25", "26-40", "41-64", "65+"],
        ["1 - bad", "2 - fair", "3 - good"],
        ["36 months", "60 months"],
        ["4wd", "fwd", "rwd"],
    ],
)
def test_categories_may_hold_digits(write, cells):
    assert read_table(write("\n".join(["x", *cells * 3])), ["x"])["x"].tolist() == cells * 3


def test_a_variable_may_be_named_total(write):
    text = "source,target,why\nprice,total,\ntotal,tip,custom\n"
    assert read_edges(write(text)) == [("price", "total"), ("total", "tip")]
    assert read_edges(write("target,source,why\ntotal,price,")) == [("price", "total")]
