"""The commands of docs/access.md and docs/reports.md, as the pages spell them."""

import re
import shlex
from pathlib import Path

import psycopg

DOCS = Path(__file__).parents[2] / "docs"
REPORT = """<report name="sales">
  <query name="q">select 1 as "{}"</query><csv name="rows" dataset="q"/>
</report>"""


def commands_of(page):
    lines = re.findall(r"^pressrun (.*)", (DOCS / page).read_text("utf-8"), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


def test_access(operator, monkeypatch):
    create_account, *others = commands_of("access.md")
    monkeypatch.setenv("PRESSRUN_TOKEN", operator(*create_account).out.strip())
    operator("principals", "create", "nightly", "--bot")
    printed = {}
    for command in others:
        if "ID" in command:
            command[command.index("ID")] = printed["tokens", "list"].rows[0][0]
        printed[command[0], command[1]] = operator(*command)
    assert "/invitations/" in printed["principals", "invite"].out
    monkeypatch.setenv("PRESSRUN_TOKEN", printed["tokens", "create"].out.strip())
    assert "revoked" in operator.refused("whoami")


def test_reports(tenant, postgres_url):
    with psycopg.connect(postgres_url) as shop:
        shop.execute(
            """create table invoices as
            select 1 as id, current_date as issued, 'paid' as status, 9.5::numeric(8,2) as total"""
        )
    tenant.apply(f"""
        {{kind: Connection, name: shop, url: '{postgres_url}'}}
        ---
        {{kind: View, name: orders, connection: shop, sql: select * from invoices}}
    """)
    for command in commands_of("reports.md"):
        if command[1] in ("check", "draft"):  # The reader's first version, and their second.
            tenant.write("sales/report.xml", REPORT.format(command[1]))
        elif command[1] == "import":
            assert "--replace-draft" in tenant.refused(*command)
            command.append("--replace-draft")
        elif command[1:3] == ["new", "sales"]:
            Path("sales").rename("earlier")
        tenant(*command)
    assert [row[0] for row in tenant("reports", "versions", "sales").rows] == ["2", "1"]
    assert Path("invoices/report.xml").exists()
    assert list(Path().rglob("*.pdf"))
