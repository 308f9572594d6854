import asyncio

import pytest

from pressrun.api.catalog.v1 import report_pb2 as pb
from pressrun.api.catalog.v1.internal_pb2 import ResolveReportRequest
from pressrun.api.catalog.v1.report_pb2_grpc import ReportServiceStub
from tests.support.catalog import internal, new_account, outcomes, package, refused

XML = """<report name="sales" title="Sales">
  <parameter name="from" type="DATE" default="2027-01-01" label="First day"/>
  <source name="rows" connection="shop" src="rows.sql"/>
  <csv name="rows" dataset="rows"/>
</report>"""
Outcome = pb.ApplyReportResponse


def sales(number=1, xml=XML):
    return package(xml, {"rows.sql": f"select {number}"})


@pytest.fixture
def reports(account):
    return ReportServiceStub(account.channel)


def apply(reports, data, **more):
    return reports.ApplyReport(pb.ApplyReportRequest(package=data, **more))


def get(reports):
    return reports.GetReport(pb.GetReportRequest(name="sales"))


def publish(reports, etag=""):
    return reports.PublishReport(pb.PublishReportRequest(name="sales", etag=etag))


async def edit(reports, data, etag=None):
    etag = (await get(reports)).draft_etag if etag is None else etag
    return await reports.UpdateDraft(pb.UpdateDraftRequest(name="sales", package=data, etag=etag))


async def to_run(account, **which):
    request = ResolveReportRequest(account_id=account.id, report="sales", **which)
    return (await internal(account.stack).ResolveReport(request)).package


async def test_a_new_report_has_only_a_draft(account, reports):
    made = await reports.CreateReport(pb.CreateReportRequest(package=sales()))
    assert (made.title, made.latest_version, made.unpublished_changes) == ("Sales", 0, True)
    assert list(made.parameters) == [
        pb.Parameter(
            name="from", type="TYPE_DATE", default={"values": ["2027-01-01"]}, label="First day"
        )
    ]
    assert await to_run(account, draft=True) == sales()
    with refused("REPORT_NOT_PUBLISHED"):
        await to_run(account)
    with refused("REPORT_EXISTS"):
        await reports.CreateReport(pb.CreateReportRequest(package=sales(2)))


async def test_an_edit_needs_the_etag_that_is_current(reports):
    first = (await apply(reports, sales())).report.draft_etag
    assert (await edit(reports, sales(), first)).etag == first
    raced = await outcomes(*(edit(reports, sales(n), first) for n in range(2, 10)))
    assert raced == 7 * ["DRAFT_CHANGED"] + ["OK"]
    with refused("DRAFT_CHANGED"):
        await publish(reports, first)
    with refused("ETAG_REQUIRED"):
        await edit(reports, sales(), "")
    with refused("REPORT_NAME_DIFFERS"):
        await edit(reports, sales(xml=XML.replace('"sales"', '"other"')))


async def test_a_faulty_draft_is_kept_but_not_published(account, reports):
    await apply(reports, sales())
    faulty = sales(xml=XML.replace("dataset=", "datset="))
    assert (await edit(reports, faulty)).package == faulty
    with refused("BAD_REPORT", r"report\.xml, line 4"):
        await publish(reports)
    assert await to_run(account) == sales()


async def test_versions_are_frozen_listed_and_copied_back(account, reports):
    await apply(reports, sales())
    second = sales(2, XML.replace('"Sales"', '"Takings"'))
    await edit(reports, second)
    assert (await get(reports)).title == "Sales"
    assert await to_run(account) == sales()

    published = await asyncio.gather(*(publish(reports) for _ in range(5)))
    listed = await reports.ListReportVersions(pb.ListReportVersionsRequest(name="sales"))
    assert published == 5 * [listed.report_versions[0]]
    assert [(v.version, v.title) for v in listed.report_versions] == [(2, "Takings"), (1, "Sales")]
    assert (await to_run(account), await to_run(account, version=1)) == (second, sales())
    with refused("VERSION_NOT_FOUND", "newest is 2"):
        await reports.GetReportVersion(pb.GetReportVersionRequest(name="sales", version=3))

    copy = pb.CopyVersionToDraftRequest(name="sales", version=1, etag="stale")
    with refused("DRAFT_CHANGED"):
        await reports.CopyVersionToDraft(copy)
    copy.etag = (await get(reports)).draft_etag
    assert (await reports.CopyVersionToDraft(copy)).package == sales()
    assert (await publish(reports)).version == 3
    assert not (await get(reports)).unpublished_changes


async def test_applying_publishes_only_what_changed(account, reports):
    assert (await apply(reports, sales(), validate_only=True)).outcome == Outcome.OUTCOME_CREATED
    assert await account.audit(action="report") == []
    created = await apply(reports, sales())
    assert created.outcome == Outcome.OUTCOME_CREATED
    assert await apply(reports, sales()) == Outcome(
        report=created.report, outcome=Outcome.OUTCOME_UNCHANGED
    )
    await edit(reports, sales(2))
    changed = await apply(reports, sales(3))
    assert (changed.outcome, changed.replaced_draft) == (Outcome.OUTCOME_PUBLISHED, True)
    assert changed.report.latest_version == 2


async def test_racing_applies_each_get_a_version_of_their_own(account, reports):
    replies = await asyncio.gather(*(apply(reports, sales(n)) for n in range(11)))
    for n, reply in enumerate(replies):
        assert await to_run(account, version=reply.report.latest_version) == sales(n)
    request = pb.ListReportVersionsRequest(name="sales", page_size=2)
    request.page_token = (await reports.ListReportVersions(request)).next_page_token
    second_page = (await reports.ListReportVersions(request)).report_versions
    assert [each.version for each in second_page] == [9, 8]


async def test_archiving_stops_runs_and_changes_until_it_is_undone(account, reports):
    async def listed(**more):
        return len((await reports.ListReports(pb.ListReportsRequest(**more))).reports)

    await apply(reports, sales())
    assert await account.archive("sales") == await account.archive("sales")
    assert await outcomes(
        to_run(account),
        to_run(account, draft=True),
        edit(reports, sales(2)),
        publish(reports),
        apply(reports, sales(2)),
    ) == 5 * ["REPORT_ARCHIVED"]
    assert (await apply(reports, sales())).outcome == Outcome.OUTCOME_UNCHANGED
    assert (await listed(), await listed(show_archived=True)) == (0, 1)
    version = await reports.GetReportVersion(pb.GetReportVersionRequest(name="sales"))
    assert version.package == sales()

    await account.restore("sales")
    assert await to_run(account) == sales()
    assert [entry.action for entry in await account.audit(resource="sales")] == [
        "report.restore",
        "report.archive",
        "report.publish",
        "report.create",
    ]


async def test_another_accounts_report_looks_absent(stack, account, reports):
    await apply(reports, sales())
    other = await new_account(stack)
    theirs = ReportServiceStub(other.channel)
    assert await outcomes(
        get(theirs), publish(theirs), other.archive("sales"), to_run(other)
    ) == 4 * ["REPORT_NOT_FOUND"]
    await apply(theirs, sales(2))
    assert await to_run(account) == sales()
