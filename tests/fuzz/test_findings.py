"""Inputs that once crashed, hung or were misread."""

import json

import duckdb
import pytest

from pressrun.definition.checks import check_report
from pressrun.definition.model import Code
from pressrun.definition.package import Package
from pressrun.definition.query.formulas import parse_formula
from pressrun.runtime.errors import InvalidArgument
from pressrun.tables.formats import check_format
from pressrun_cli.parameter_sets import read_parameter_sets
from pressrun_cli.resources.files import read_resources


def formula(text):
    return parse_formula(Code(text, "report.xml", 3))


def saved(folder, text):
    (folder / "file.yaml").write_text(text)
    return folder / "file.yaml"


def test_a_format_has_a_greatest_length():
    check_format("0" * 255)
    for pattern in ("0" * 256, "yyyy " * 20_000):
        with pytest.raises(InvalidArgument, match="over 255 characters"):
            check_format(pattern)


@pytest.mark.parametrize("escape", [r"\ud800", r"\U00110000", r"\UFFFFFFFF"])
def test_an_escape_for_no_character_is_refused_at_its_line(tmp_path, escape):
    with pytest.raises(InvalidArgument, match=r"line 2: .* stands for no character"):
        read_resources(saved(tmp_path, f'kind: Role\nname: "{escape}"\n'))


def test_an_emoji_that_json_wrote_as_two_escapes_is_one_character(tmp_path):
    assert read_parameter_sets(saved(tmp_path, json.dumps([{"to": "😀"}]))) == [{"to": ["😀"]}]


def test_merges_of_merges_are_read_once_each(tmp_path):
    merges = ", ".join(f"&m{n + 1} {{<<: [*m{n}, *m{n}]}}" for n in range(60))
    text = f"kind: Role\nname: own\n<<: [&m0 {{name: merged, description: kept}}, {merges}]"
    (role,) = read_resources(saved(tmp_path, text))
    assert (role.message.name, role.message.description) == ("own", "kept")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("var_map(a)", "cannot be read"),
        ("datetime(a)", "DuckDB's SQL lacks"),
        ("to_char(due, 'YYYY')", "such as strftime"),
        ("a / (" * 25 + "b" + ")" * 25, "more than 6 deep"),
        ("nullif(" * 7 + "a" + ", 0)" * 7, "more than 6 deep"),
        ("(" * 14 + "a" + " in (1, 2))" * 14, "more than 6 deep"),
    ],
)
def test_a_formula_that_cannot_be_computed_as_written_is_refused(text, cause):
    with pytest.raises(InvalidArgument, match=f"line 3: .*{cause}"):
        formula(text)


@pytest.mark.parametrize(
    "text",
    [
        "jaro_winkler_similarity('Hello', 'l', 0.99)",
        "log2(0.75)",
        "9" + " / 2" * 20,
        "9 / (" * 6 + "2" + ")" * 6,
    ],
)
def test_a_formula_means_what_it_does_in_duckdb(text):
    with duckdb.connect() as database:
        ours, own = database.execute(f"select {formula(text).sql('duckdb')}, {text}").fetchone()
    assert ours == own


def test_sql_that_trips_sqlglot_is_left_to_duckdb():
    query = '<query name="q">select var_map(1)</query><csv name="q" dataset="q"/>'
    report = check_report(Package({"report.xml": f'<report name="r">{query}</report>'.encode()}))
    assert report.dataset_names[-1] == "q"
