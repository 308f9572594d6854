"""Schedules, with their next occurrences and their history."""

from starlette.responses import Response

from pressrun.api.scheduler.v1 import schedule_pb2 as pb
from pressrun.api.scheduler.v1.occurrence_pb2 import ListOccurrencesRequest, TriggerScheduleRequest
from pressrun_console.routes import get, post
from pressrun_console.visit import Visit


async def schedule_list(visit: Visit) -> Response:
    request = pb.ListSchedulesRequest(page_size=visit.page_size, page_token=visit.after)
    return visit.page("schedules.html", listed=await visit.api.schedules.ListSchedules(request))


async def schedule_page(visit: Visit) -> Response:
    schedule = await visit.api.schedules.GetSchedule(pb.GetScheduleRequest(name=visit.path["name"]))
    request = ListOccurrencesRequest(
        schedule=schedule.name, page_size=visit.page_size, page_token=visit.after
    )
    listed = await visit.api.occurrences.ListOccurrences(request)
    return visit.page("schedule.html", schedule=schedule, listed=listed)


async def pause(visit: Visit) -> Response:
    name = visit.path["name"]
    await visit.api.schedules.PauseSchedule(pb.PauseScheduleRequest(name=name))
    return visit.go(visit.back, f"Paused {name}. What falls due meanwhile will be skipped.")


async def resume(visit: Visit) -> Response:
    name = visit.path["name"]
    await visit.api.schedules.ResumeSchedule(pb.ResumeScheduleRequest(name=name))
    return visit.go(visit.back, f"Resumed {name}.")


async def trigger(visit: Visit) -> Response:
    name, key = visit.path["name"], visit.form.get("request_key", "")
    request = TriggerScheduleRequest(schedule=name, request_key=key)
    await visit.api.occurrences.TriggerSchedule(request)
    return visit.go(visit.back, f"Started an occurrence of {name}.")


ROUTES = (
    get("/schedules", schedule_list),
    get("/schedules/{name}", schedule_page),
    post("/schedules/{name}/pause", pause),
    post("/schedules/{name}/resume", resume),
    post("/schedules/{name}/trigger", trigger),
)
