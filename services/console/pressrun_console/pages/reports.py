"""A report: its form, its versions, and its latest runs and schedules."""

import asyncio

from starlette.responses import Response

from pressrun.api.catalog.v1.report_pb2 import GetReportRequest, ListReportVersionsRequest, Report
from pressrun.api.renderer.v1.run_pb2 import ListRunsRequest
from pressrun.api.scheduler.v1.schedule_pb2 import ListSchedulesRequest
from pressrun.runtime.errors import PressrunError
from pressrun_console.routes import get, post
from pressrun_console.run_form import run_form
from pressrun_console.visit import Visit, or_error, status_of

_LATEST_RUNS = 6


async def report_page(visit: Visit, error: PressrunError | None = None) -> Response:
    api, report = visit.api, await _report(visit)
    sent = visit.form or visit.query
    form, runs, schedules = await asyncio.gather(
        or_error(run_form(api, report, sent.get("version", ""))),
        or_error(api.runs.ListRuns(ListRunsRequest(report=report.name, page_size=_LATEST_RUNS))),
        or_error(api.schedules.ListSchedules(ListSchedulesRequest(report=report.name))),
    )
    return visit.page(
        "report_form.html",
        status_of(error) if error else 200,
        report=report,
        form=form,
        sent=sent,
        error=error,
        runs=runs,
        schedules=schedules,
    )


async def start_run(visit: Visit) -> Response:
    try:
        form = await run_form(visit.api, await _report(visit), visit.form.get("version", ""))
        run = await visit.api.runs.StartRun(form.request(visit.form))
    except PressrunError as error:
        return await report_page(visit, error)
    return visit.go(visit.site.url("runs", run.id))


async def versions(visit: Visit) -> Response:
    report = await _report(visit)
    request = ListReportVersionsRequest(
        name=report.name, page_size=visit.page_size, page_token=visit.after
    )
    listed = await visit.api.reports.ListReportVersions(request)
    return visit.page("report_versions.html", report=report, listed=listed)


async def _report(visit: Visit) -> Report:
    report: Report = await visit.api.reports.GetReport(GetReportRequest(name=visit.path["name"]))
    return report


ROUTES = (
    get("/reports/{name}", report_page),
    post("/reports/{name}", start_run),
    get("/reports/{name}/versions", versions),
)
