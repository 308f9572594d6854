"""One small run at a time, and then 1,000 of them from 50 callers."""

import itertools
import statistics
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from benchmarks.deploying import deployed
from benchmarks.harness import Measurement, Result, Verdict, scaled
from benchmarks.load import gauges, small_work
from tests.support.servers import Postgres

RUNS = 1_000
CALLERS = 50
ALONE = 200
REPEAT_EVERY = 10
"""One caller in so many asks again with its key, as after a lost reply."""

_LABELS = {"load": "many-runs"}


def run(scale: float) -> Iterator[Result]:
    with Postgres() as source, deployed("cluster") as pressrun:
        small_work.set_up(pressrun, source.new_database())
        yield from _alone(pressrun.client(), scaled(ALONE, scale))
        yield from _together(pressrun, source, scaled(RUNS, scale))


def _alone(client, count: int) -> Iterator[Result]:
    warm_up = 10
    ended = [small_work.run_report(client, number) for number in range(warm_up + count)][warm_up:]
    yield Result("One run", "Latency", verdict=Verdict(gauges.latencies([t for _, t in ended])))
    calls, captures, renders = zip(*(_stage_seconds(*each) for each in ended), strict=True)
    stages = {"capture": captures, "render": renders, "starting and hearing": calls}
    medians = (f"{name} {statistics.median(times) * 1e3:.0f} ms" for name, times in stages.items())
    yield Result("", "Its stages", verdict=Verdict(", ".join(medians)))


def _stage_seconds(run, seconds: float) -> tuple[float, float, float]:
    times = run.message.start_time, run.message.capture_time, run.message.end_time
    capture, render = (
        (end.ToDatetime() - start.ToDatetime()).total_seconds()
        for start, end in itertools.pairwise(times)
    )
    return seconds - capture - render, capture, render


def _together(pressrun, source, count: int) -> Iterator[Result]:
    client = pressrun.client()

    def call(number: int) -> tuple:
        options = {"key": f"run-{number}", "labels": _LABELS}
        if number % REPEAT_EVERY == 0:
            client.start("small", {"number": number}, **options)
        return small_work.run_report(client, number, **options)

    before, start = gauges.processor_seconds(pressrun, source), time.perf_counter()
    with ThreadPoolExecutor(CALLERS) as callers:
        ended = list(callers.map(call, range(count)))
    seconds = time.perf_counter() - start
    used = gauges.processor_seconds(pressrun, source) - before

    for number, (run, _) in enumerate(ended):
        small_work.check_output(run, number)
    recorded = sorted(run.id for run in client.list_runs(labels=_LABELS))
    exact = recorded == sorted({run.id for run, _ in ended}) and len(recorded) == count
    found = f"{count / seconds:.1f} runs/s; {len(recorded):,} runs are recorded"
    verdict = Verdict(found, "none lost or doubled", exact)
    yield Result(f"{count:,} runs", f"{CALLERS} callers", Measurement(seconds), verdict)
    yield Result("", "Latency", verdict=Verdict(gauges.latencies([t for _, t in ended])))
    yield Result("", "CPU for each run", verdict=Verdict(gauges.shares(used, count)))
