"""What the pages point at exists: files, headings and functions."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_in_the_docs_lands():
    links = [
        (page, page.parent / (file or page.name), anchor)
        for page in (ROOT / "docs").glob("*.md")
        for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", prose(page))
    ]
    assert links
    assert [
        f"{page.name}: {target.name}#{anchor}"
        for page, target, anchor in links
        if not target.exists() or (anchor and anchor not in anchors(target))
    ] == []


def test_each_step_of_a_run_names_its_function():
    page = prose(ROOT / "docs" / "architecture.md")
    steps = re.findall(r"^\| (\d+) \| (\w+)[ \w]*\| `(\S+)` \| `(\S+)` \|", page, re.MULTILINE)

    assert [number for number, *_ in steps] == re.findall(r"^\| (\d+) \|", page, re.MULTILINE) != []
    for _, service, file, function in steps:
        found = ast.parse((ROOT / f"services/{service}/pressrun_{service}" / file).read_bytes())
        for name in function.split("."):
            found = next((node for node in found.body if getattr(node, "name", "") == name), None)
            assert found, f"{file} has no {function}"
