"""Makes the server's resources match a project's files."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import grpc
from google.protobuf.field_mask_pb2 import FieldMask

from pressrun.api.catalog.v1 import report_pb2 as pb
from pressrun.api.catalog.v1.report_pb2_grpc import ReportServiceStub
from pressrun.definition.package import Package
from pressrun.definition.parser import parse_report
from pressrun.runtime.errors import (
    InvalidArgument,
    NotFound,
    PermissionDenied,
    PressrunError,
    Unauthenticated,
    Unavailable,
)
from pressrun_cli.output import note
from pressrun_cli.resources.files import Project, Resource
from pressrun_cli.resources.kinds import KINDS, SCHEDULE


@dataclass(frozen=True)
class Applier:
    channel: grpc.Channel
    say: Callable[[str], None]
    move_schedules: bool = False

    def apply(self, project: Project) -> None:
        _check_reports(project)
        ordered = sorted(project.resources, key=lambda resource: KINDS.index(resource.kind))
        schedules = [resource for resource in ordered if resource.kind is SCHEDULE]
        for resource in ordered:
            if resource.kind is not SCHEDULE:
                self._apply_resource(resource)
        reports = [self._apply_report(*report) for report in project.reports.items()]
        newest = {report.name: report.latest_version for report in reports}
        pinned = {schedule.message.name for schedule in schedules if schedule.message.version}
        for schedule in schedules:
            if self.move_schedules and not schedule.message.version:
                # In one update, as its parameters may fit only the new version.
                schedule.message.version = newest.get(schedule.message.report, 0)
            self._apply_resource(schedule)
        for report in reports:
            self._mind_schedules(report, pinned)

    def _apply_resource(self, resource: Resource) -> None:
        kind, name = resource.kind, resource.message.name
        try:
            try:
                before = kind.get(self.channel, name).update_time
            except NotFound:
                before = None
            saved = kind.update(self.channel, resource.message, allow_missing=True)
        except PressrunError as error:
            raise _placed(error, f"{resource.place}: {kind.name} {name}") from None
        changed = "unchanged" if before == saved.update_time else "updated"
        self.say(f"{kind.name} {name}: {'created' if before is None else changed}")
        for warning in getattr(saved, "warnings", ()):
            note(f"warning: {kind.name} {name}: {warning}")

    def _apply_report(self, folder: Path, package: Package) -> pb.Report:
        try:
            applied = ReportServiceStub(self.channel).ApplyReport(
                pb.ApplyReportRequest(package=package.to_zip())
            )
        except PressrunError as error:
            raise _placed(error, str(folder)) from None
        report, same = applied.report, applied.outcome == applied.OUTCOME_UNCHANGED
        outcome = "unchanged, at" if same else "published"
        self.say(f"Report {report.name}: {outcome} version {report.latest_version}")
        if applied.replaced_draft:
            note(f"warning: Report {report.name}: its draft's unpublished changes were replaced.")
        return report

    def _mind_schedules(self, report: pb.Report, pinned: set[str]) -> None:
        try:
            schedules = list(SCHEDULE.list(self.channel, report=report.name))
        except PermissionDenied:
            if self.move_schedules:
                raise
            return
        newest = report.latest_version
        for schedule in schedules:
            if schedule.version >= newest:
                continue
            left = f"Schedule {schedule.name}: still on version {schedule.version} of {report.name}"
            if schedule.name in pinned:
                self.say(f"{left}, as its file says")
            elif not self.move_schedules:
                self.say(f"{left}; --move-schedules moves it to {newest}")
            else:
                schedule.version = newest
                try:
                    SCHEDULE.update(
                        self.channel, schedule, update_mask=FieldMask(paths=["version"])
                    )
                except PressrunError as error:
                    raise _placed(error, f"Schedule {schedule.name}") from None
                self.say(f"Schedule {schedule.name}: moved to version {newest}")


def _check_reports(project: Project) -> None:
    folders: dict[str, Path] = {}
    for folder, package in project.reports.items():
        try:
            name = parse_report(package).name
        except PressrunError as error:
            raise error.within(str(folder)) from None
        if folders.setdefault(name, folder) != folder:
            raise InvalidArgument(
                "REPORT_REPEATED",
                f"{folders[name]} and {folder} both hold a report named {name}. Rename one.",
            )


def _placed(error: PressrunError, place: str) -> PressrunError:
    """A server that is away, or a bad token, is not the file's fault."""
    return error if isinstance(error, Unavailable | Unauthenticated) else error.within(place)
