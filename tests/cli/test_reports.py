import zipfile
from pathlib import Path

SECOND = '<query name="q">select 2 as n</query>'
NOTE = '<parameter name="note" type="STRING"/><query name="q">select :note as n</query>'


def test_a_draft_is_previewed_published_and_reverted(tenant):
    tenant("reports", "draft", tenant.report("r"))
    assert tenant("reports", "list").rows[0][:3] == ["r", "-", "edited"]
    assert tenant.json("reports", "publish", "r")["version"] == 1
    stale = tenant.json("reports", "get", "r")["draft_etag"]

    tenant("reports", "draft", tenant.report("r", SECOND))
    tenant.refused("reports", "publish", "r", "--etag", stale)
    assert tenant.json("reports", "preview", "r")["preview"]
    assert Path("rows.csv").read_text("utf-8-sig").split() == ["n", "2"]
    tenant("reports", "publish", "r")
    assert [row[0] for row in tenant("reports", "versions", "r").rows] == ["2", "1"]

    first = tenant.json("reports", "get", "r@1")
    assert tenant.json("reports", "revert", "r@1")["draft_digest"] == first["digest"]


def test_an_archived_report_is_hidden_and_does_not_run(tenant):
    tenant("apply", tenant.report("r"))
    assert tenant("reports", "archive", "r").out == "Report r: archived\n"
    assert not tenant("reports", "list").out
    assert "archived" in tenant("reports", "list", "--archived").rows[0]
    assert "archived" in tenant.refused("run", "r")
    assert not tenant.json("reports", "restore", "r")["archived"]


def test_a_package_is_exported_and_imported(tenant):
    folder = tenant.report("r", '<source name="q" connection="shop">select 1</source>')
    source = Path(folder, "report.xml").read_bytes()
    assert "Missing connections: shop" in tenant("reports", "import", folder).out

    assert tenant("reports", "export", "r").out == "r.zip\n"
    with zipfile.ZipFile("r.zip") as package:
        assert package.read("report.xml") == source
    tenant("reports", "export", "r", "--draft", "--out", "copy")
    assert Path("copy/report.xml").read_bytes() == source
    assert "exists already" in tenant.refused("reports", "export", "r", "--out", "copy")
    tenant.refused("reports", "import", "r.zip")
    assert tenant.json("reports", "import", "r.zip", "--replace-draft")["report"]["name"] == "r"
    assert "junk.zip" in tenant.refused("reports", "import", tenant.write("junk.zip", "junk"))


def test_a_starter_is_copied_with_its_notes(tenant):
    assert "invoice" in [row[0] for row in tenant("reports", "starters").rows]
    tenant("reports", "starters", "invoice", "--out", "mine")
    assert tenant("reports", "starters", "invoice").out == Path("mine/NOTES.md").read_text("utf-8")
    assert "invoice is valid" in tenant("reports", "check", "mine").out


def test_users_text_is_shown_as_text(tenant):
    title = "[bold]R&amp;D[/x] :smile: &#155;2J&#x202e;&#10;倉庫"
    tenant("apply", tenant.report("r", attributes=f'title="{title}"'))
    (line,) = tenant("reports", "list").out.splitlines()[1:]
    assert line.endswith(r"[bold]R&D[/x] :smile: \x9b2J\u202e 倉庫")
    assert r"\x9b2J" in tenant("reports", "get", "r").out
    assert tenant("reports", "get", "r", "--json").out.isascii()

    tenant("apply", tenant.report("r", NOTE))
    run = tenant.json("run", "r", "-p", "note=\x1b]0;title\x07", "--no-wait")
    assert run["parameters"] == {"note": {"values": ["\x1b]0;title\x07"]}}
    assert r"note=\x1b]0;title\x07" in tenant("runs", "get", run["id"]).out
