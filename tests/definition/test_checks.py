from pathlib import Path

import pytest

from pressrun.definition.checks import check_report
from pressrun.definition.package import Package
from pressrun.runtime.errors import InvalidArgument

TRANSFORM = '<transform dataset="orders">return input</transform>'


def check(from_line_3, **files):
    xml = (
        '<report name="r"><parameter name="from" type="DATE"/><csv name="o" dataset="orders"/>\n'
        '<source name="orders" connection="shop">select \':x\', :from::date; -- :y</source>\n'
        f"{from_line_3}</report>"
    )
    return check_report(Package({"report.xml": xml.encode(), **files}))


def query(sql, name="q"):
    return f'<query name="{name}">{sql}</query>'


@pytest.mark.parametrize(
    ("elements", "reason", "line"),
    [
        ("<prepare>\nlocal a = 1\nreturn a +* 2</prepare>", "LUA_SYNTAX", 5),
        ('<transform dataset="orders">if then</transform>', "LUA_SYNTAX", 3),
        (query("select 1; select 2"), "MULTIPLE_STATEMENTS", 3),
        ('<source name="s" connection="c">select 1; select 2</source>', "MULTIPLE_STATEMENTS", 3),
        ('<source name="s" connection="c">select\n:form</source>', "UNKNOWN_PARAMETER", 4),
        (query("select :from,\n\n:until"), "UNKNOWN_PARAMETER", 5),
        (query("select *\nfrom later") + query("select 1", "later"), "UNKNOWN_DATASET", 4),
        ('<source name="s" connection="c">select\n\u00a0 1</source>', "BAD_SQL", 4),
        (query("from q"), "UNKNOWN_DATASET", 3),
        (query("from ordrs"), "UNKNOWN_DATASET", 3),
        (TRANSFORM + query("-- note\nselect :from\nfrom ORDERS"), "QUERY_READS_TRANSFORMED", 5),
        (TRANSFORM + query("select (select max(a) from orders)"), "QUERY_READS_TRANSFORMED", 3),
        (TRANSFORM + query("from main.orders"), "QUERY_READS_TRANSFORMED", 3),
        (TRANSFORM + query("pivot orders on a using sum(b)"), "QUERY_READS_TRANSFORMED", 3),
        (TRANSFORM + query("with orders as (from orders) select 1"), "QUERY_READS_TRANSFORMED", 3),
        (TRANSFORM + query("select a b c d from orders"), "QUERY_READS_TRANSFORMED", 3),
        (
            '<csv name="c" dataset="orders">\n<column field="a" format="0.0.0"/></csv>',
            "BAD_FORMAT",
            4,
        ),
        ('<csv name="c" dataset="orders" filename="{form}"/>', "UNKNOWN_PLACEHOLDER", 3),
        ('<csv name="c" dataset="orders" filename="{nothing.id}"/>', "UNKNOWN_PLACEHOLDER", 3),
        ('<csv name="c" dataset="orders" filename="{from"/>', "BAD_TEMPLATE", 3),
        ('<csv name="c" dataset="orders" filename="../{from}"/>', "BAD_FILENAME", 3),
        ('<pdf name="p">\n<heading>{until}</heading></pdf>', "BAD_LAYOUT", 4),
    ],
)
def test_publishing_refuses_with_the_line(elements, reason, line):
    with pytest.raises(InvalidArgument, match=rf"^report\.xml, line {line}: ") as refusal:
        check(elements)

    assert refusal.value.reason == reason


def test_a_mistake_in_a_file_is_placed_in_that_file():
    with pytest.raises(InvalidArgument, match=r"^q\.sql, line 3: .* Did you mean from\?"):
        check('<query name="q" src="q.sql"/>', **{"q.sql": b"\nselect 1,\n:form"})


@pytest.mark.parametrize(
    "sql",
    [
        "with orders as (select 1), b as (from Orders) select * from orders, b",
        "with recursive orders as (select 1 union from orders) from orders",
        "with a as (select 1) (from a) union all (from a)",
        "select 'from orders', 1 as orders, extract(year from :from) -- from orders",
        "from range(3) r, unnest([1, 2]) u, (values (1)) v, information_schema.tables",
    ],
)
def test_a_query_that_only_seems_to_read_a_transformed_dataset_is_accepted(sql):
    assert check(TRANSFORM + query(sql)).queries[0].sql.text == sql


def test_a_no_break_space_may_stand_in_a_string_a_quoted_name_or_a_comment():
    sql = "select '1\u00a0kg' as \"net\u00a0weight\" --\u00a0why\n/*\u00a0*/ from t"

    assert check(f'<source name="s" connection="c">{sql}</source>').sources[-1].sql.text == sql


def test_only_prepare_can_supply_an_unknown_dataset():
    output = '<csv name="c" dataset="added" filename="{added.id}-{from:yyyy}"/>'

    assert check(f"<prepare>return input</prepare>{output}").outputs[1].content.dataset == "added"
    with pytest.raises(InvalidArgument, match="unknown dataset"):
        check(output)


def test_the_manuals_example_can_be_published():
    manual = (Path(__file__).parents[2] / "docs" / "report-xml.md").read_bytes()
    example = manual.partition(b"```xml\n")[2].partition(b"```")[0]

    assert len(check_report(Package({"report.xml": example})).outputs) == 3
