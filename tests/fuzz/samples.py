"""What is mutated: the reports and resources that ship, and the manual's examples."""

import io
import re
from copy import deepcopy
from functools import cache
from pathlib import Path

from lxml import etree
from PIL import Image

from pressrun.definition.package import Package, PackageLimits

_ROOT = Path(__file__).parents[2]

PARAMETERS = {
    "STRING": ["North, South"],
    "INTEGER": ["-12", "9223372036854775807"],
    "DECIMAL": ["1200.50", "-.000000000000000000000000000000000001"],
    "BOOLEAN": ["true"],
    "DATE": ["2027-01-31", "0001-01-01", "9999-12-31"],
    "DATETIME": ["9999-12-31T23:59:59.999999+01:00", "0001-01-01 00:00Z", "2027-03-28T01:30-05"],
}
CRONS = [
    *("*/15 8-17 * * mon-fri", "0 6 L * *", "0 6 * * mon#1", "0 6 1,15 jan-jun/2 0", "0 5 29 2 *"),
    *("30 2 8-14 3 *", "0 0 15W * ?", "59 23 * dec L5", "0 22-2 * * fri-mon", "* 2 * 3 7#2"),
]
ZONES = ["UTC", "America/New_York", "Australia/Lord_Howe", "Pacific/Apia", "Africa/Casablanca"]
TIMES = ["2027-01-04", "2027-11-07T01:30-04:00", "2027-03-14 03:00:00.5", "9899-12-31T23:59Z"]
DURATIONS = ["90s", "15m", "1h", " 6 h ", "1d", "99999d", "manual", "live"]
NUMBER_FORMATS = [
    *("#,##0.00;(#,##0.00)", "0.##", "000", "0.0%", '$#,##0,"k"', '+0;-0;"none"', ".00 'a''b'\\x"),
]
DATE_FORMATS = ["d MMM yyyy", "EEEE, MMMM d 'at' h:mm a", "yy-MM-dd HH:mm:ss.SSS", "EEE H:m:s"]
TEMPLATES = ["Since {from:d MMM yyyy}", "{{{o.amount:#,##0.00}}} of {regions}", "{at:HH:mm} {n}"]
ROW_FORMULAS = [
    "amount * (1 - :least) / rate",
    "CASE WHEN paid AND note LIKE 'c%' THEN -[o.amount] ELSE 0.5 END",
    "coalesce(upper(note), 'none') || CAST(id % 2 AS VARCHAR)",
    "date_diff('day', :from, due) + extract(year from current_date)",
    "round(amount::DECIMAL(12,1) / 3, 2) BETWEEN 0 AND 1e3 OR id IN (1, 2)",
    "strftime([at] + INTERVAL 1 DAY, '%Y') IS NOT NULL",
]
MEASURES = [
    "SUM(amount) / COUNT(*)",
    "AVG(amount) FILTER (WHERE paid) - MEDIAN(rate)",
    "count_distinct(customer) + count_if(id > 1) + mean(id)",
    "greatest(MIN(due), MAX(DISTINCT :from))",
]
FORMULA_LEAVES = [
    *("id", "amount", "rate", "note", "paid", "due", "[at]", ":least", ":from", "NULL", "now()"),
    *("0", "-1", "2.50", "1e308", "9" * 38, f"0.{'0' * 36}1", "''", "'day'", "'%Y'", "0x1F", "1_0"),
]
FORMULA_FORMS = [
    *(f"@ {sign} @" for sign in ("+", "-", "*", "/", "//", "%", "**", "||", "=", "<", "AND", "->")),
    *("(@)", "-@", "NOT @", "@ IN (@, @)", "@ IN ()", "@ IN @", "@ BETWEEN @ AND @", "@ LIKE @"),
    *("CASE @ WHEN @ THEN @ END", "IF(@, @, @)", "COALESCE(@, @)", "NULLIF(@, @)"),
    *("@ IS DISTINCT FROM @", "(@, @)"),
    *("@::DECIMAL(38,37)", "TRY_CAST(@ AS DATE)", "@::HUGEINT", "@::TIME", "INTERVAL (@) DAY"),
    *("{'a': @}", "(@).a", "x -> @", "@ AT TIME ZONE @", "@ COLLATE nocase", "?", "$1", "@.*"),
]
AGGREGATE_FORMS = [
    *(f"{name}(@)" for name in ("SUM", "AVG", "MIN", "MEDIAN", "COUNT", "count_if", "mean")),
    *("SUM(DISTINCT @)", "MAX(@ ORDER BY @)", "AVG(@) FILTER (WHERE @)", "SUM(@) / COUNT(@)"),
]


@cache
def schema_choices():
    """Each list of values that the XSD files allow somewhere."""
    schemas = [etree.parse(file) for file in sorted(_ROOT.glob("libs/pressrun/definition/*.xsd"))]
    lists = (each for schema in schemas for each in schema.iter("{*}restriction"))
    return [[value.get("value") for value in each.iter("{*}enumeration")] for each in lists]


@cache
def shipped_reports():
    found = sorted([*_ROOT.glob("libs/**/report.xml"), *_ROOT.glob("services/**/report.xml")])
    return [Package.from_folder(file.parent, PackageLimits()) for file in found]


@cache
def documents():
    """Every whole report, as its root element and its other files."""
    shipped = [(etree.fromstring(p.files["report.xml"]), p.files) for p in shipped_reports()]
    in_manual = [etree.fromstring(xml) for xml in _examples("xml") if "</report>" in xml]
    return shipped + [(root, picture()) for root in (*in_manual, *small_reports())]


@cache
def small_reports():
    """Reports that are quick to run, on the tables of `running`."""
    parser = etree.XMLParser(remove_blank_text=True)
    head = etree.parse(Path(__file__).with_name("every-element.xml"), parser).getroot()
    cases = head.findall("case")
    etree.strip_elements(head, "case")
    reports = [deepcopy(head) for _ in cases]
    for report, case in zip(reports, cases, strict=True):
        report.extend(case)
    return reports


@cache
def picture():
    content = io.BytesIO()
    Image.new("RGB", (4, 2), "navy").save(content, "PNG")
    return {"logo.png": content.getvalue()}


@cache
def resources():
    files = sorted([*_ROOT.glob("examples/**/*.yaml"), *_ROOT.glob("libs/**/*.yaml")])
    texts = [*(file.read_text("utf-8") for file in files), *_examples("yaml")]
    # The environment is not the fuzzer's to set.
    return [re.sub(r"\$\{\w+\}", "set", text) for text in texts if "kind: " in text]


def _examples(language):
    pages = (page.read_text("utf-8") for page in sorted(_ROOT.glob("docs/*.md")))
    return [block for page in pages for block in re.findall(f"(?s)```{language}\n(.*?)```", page)]
