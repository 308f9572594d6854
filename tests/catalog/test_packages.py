import io
import random
import zipfile

import pytest

from pressrun.api.catalog.v1 import report_pb2 as pb
from pressrun.api.catalog.v1.report_pb2_grpc import ReportServiceStub
from pressrun.api.catalog.v1.starter_pb2 import GetStarterRequest, ListStartersRequest
from pressrun.api.catalog.v1.starter_pb2_grpc import StarterServiceStub
from pressrun.api.refresher.v1.view_pb2 import CreateViewRequest
from pressrun.api.refresher.v1.view_pb2_grpc import ViewServiceStub
from pressrun.api.renderer.v1.folder_pb2 import CreateFolderRequest
from pressrun.api.renderer.v1.folder_pb2_grpc import FolderServiceStub
from tests.support.catalog import first_account, new_account, package, refused
from tests.support.stack import running_stack

XML = """<report name="sales">
  <source name="rows" connection="shop" src="rows.sql"/>
  <csv name="rows" dataset="rows"/>
</report>"""
SOUND = {"report.xml": XML, "rows.sql": "select 1"}
ENTITY = '<!DOCTYPE report [<!ENTITY e SYSTEM "rows.sql">]><report name="sales">&e;</report>'
UNSOUND = {
    "oversized": ({"noise": random.Random(1).randbytes(2_100_000)}, "PACKAGE_TOO_LARGE"),
    "swelling": ({"zeros": bytes(3_000_000)}, "PACKAGE_TOO_LARGE"),
    "many files": ({f"{n}.sql": "" for n in range(501)}, "PACKAGE_TOO_LARGE"),
    "deep folders": ({"a/" * 9 + "rows.sql": ""}, "PACKAGE_TOO_DEEP"),
    "deep XML": ({"report.xml": "<report>" * 25 + "</report>" * 25}, "REPORT_TOO_DEEP"),
    "escaping entry": ({"../rows.sql": ""}, "PATH_OUTSIDE_REPORT"),
    "escaping src": ({"report.xml": XML.replace("rows.sql", "../a.sql")}, "PATH_OUTSIDE_REPORT"),
    "entity": ({"report.xml": ENTITY}, "XML_DOCTYPE"),
}


@pytest.fixture(scope="module")
def state():
    """What a package may hold does not depend on the state database."""
    return {}


def zipped(files):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def import_report(who, data, **more):
    pieces = [
        pb.ImportReportRequest(data=data[start : start + 500_000], **more)
        for start in range(0, len(data), 500_000)
    ]
    return ReportServiceStub(who.channel).ImportReport(iter(pieces))


async def export(who, **which):
    request = pb.ExportReportRequest(name="sales", **which)
    return b"".join([p.data async for p in ReportServiceStub(who.channel).ExportReport(request)])


async def test_an_export_holds_only_source_and_lands_elsewhere_as_a_draft(stack, account):
    sql = f"select 1 -- {random.Random(2).randbytes(950_000).hex()}"
    await account.connection("shop", "postgresql://u:p@db.invalid/shop")
    published = await account.report(XML, {"rows.sql": sql, ".env": "SHOP_URL=secret"})
    data = await export(account)
    assert len(data) > 1024 * 1024, "it must take several pieces"
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        assert archive.namelist() == ["pressrun-package.json", "report.xml", "rows.sql"]
        assert archive.read("rows.sql").decode() == sql
    assert (await account.audit())[0].action == "report.export"

    imported = await import_report(await new_account(stack), data)
    assert imported.report.latest_version == 0
    assert imported.report.draft_digest == published.draft_digest
    assert imported.missing_connections == ["shop"]


async def test_an_import_replaces_a_draft_only_when_asked(account):
    await account.report(XML, SOUND)
    changed = package(XML, {"rows.sql": "select 2"})
    with refused("REPORT_EXISTS"):
        await import_report(account, changed)
    assert (await import_report(account, changed, replace_draft=True)).report.unpublished_changes
    assert await export(account, draft=True) == changed
    assert await export(account) == package(XML, SOUND)


async def test_an_import_lists_what_the_account_lacks(tmp_path):
    xml = """<report name="sales">
      <source name="a" connection="shop">select 1</source>
      <source name="b" connection="crm">select 1</source>
      <source name="c" view="orders"/>
      <source name="d" view="customers"/>
      <csv name="a" dataset="a" storage="FILE" folder="finance"/>
      <csv name="b" dataset="b" storage="FILE" folder="board"/>
    </report>"""
    services = ["catalog", "refresher", "renderer"]
    async with running_stack(tmp_path, services=services, workers=()) as stack:
        account = await first_account(stack)
        (stack.files / "shop.sqlite").touch()
        await account.connection("shop", "sqlite:///shop.sqlite")
        view = {"name": "orders", "connection": "shop", "sql": "select 1 as n"}
        await ViewServiceStub(account.channel).CreateView(CreateViewRequest(view=view))
        folder = CreateFolderRequest(folder={"name": "finance"})
        await FolderServiceStub(account.channel).CreateFolder(folder)
        here = await import_report(account, package(xml))
        there = await import_report(await new_account(stack), package(xml))
    assert (here.missing_connections, here.missing_folders) == (["crm"], ["board"])
    assert (here.missing_views, there.missing_views) == (["customers"], ["customers", "orders"])
    assert there.missing_connections == ["crm", "shop"]
    assert there.missing_folders == ["board", "finance"]


@pytest.mark.parametrize("kind", UNSOUND)
async def test_an_unsound_package_is_refused_at_every_way_in(account, kind):
    extra, reason = UNSOUND[kind]
    data = zipped({**SOUND, **extra})
    reports = ReportServiceStub(account.channel)
    before = await account.draft(XML, SOUND)
    for call in (
        import_report(account, data, replace_draft=True),
        reports.CreateReport(pb.CreateReportRequest(package=data)),
        reports.ApplyReport(pb.ApplyReportRequest(package=data)),
        reports.UpdateDraft(
            pb.UpdateDraftRequest(name="sales", package=data, etag=before.draft_etag)
        ),
    ):
        with refused(reason, "PRESSRUN_MAX_" if "_TOO_" in reason else None):
            await call
    assert await reports.GetReport(pb.GetReportRequest(name="sales")) == before


async def test_every_starter_notes_its_limits_and_can_be_published(account):
    starters = StarterServiceStub(account.channel)
    listed = (await starters.ListStarters(ListStartersRequest())).starters
    assert [s.name for s in listed] == ["aged-balance", "invoice", "plain-export", "sales-summary"]
    for summary in listed:
        assert "## Limits" in summary.notes
        starter = await starters.GetStarter(GetStarterRequest(name=summary.name))
        assert (await import_report(account, starter.package)).missing_connections == ["sample"]
        request = pb.PublishReportRequest(name=starter.name)
        assert (await ReportServiceStub(account.channel).PublishReport(request)).version == 1
    with refused("STARTER_NOT_FOUND", "invoice"):
        await starters.GetStarter(GetStarterRequest(name="invoices"))
