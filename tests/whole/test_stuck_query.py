"""A query that DuckDB plans for ever, during which it hears no interrupt."""

import psutil

from tests.support.deployment import embedded

# Each alias doubles the expression.
ENDLESS = "select range a0, " + ", ".join(f"a{n} + a{n} a{n + 1}" for n in range(24))
REPORT = """<report name="r">
  <query name="q">{} from range(1)</query><csv name="q" dataset="q"/>
</report>"""


def test_it_fails_its_run_and_its_worker_is_replaced(tmp_path):
    with embedded(tmp_path / "project", 1, query_seconds=1) as pressrun:
        for name, sql in (("endless", ENDLESS), ("plain", "select 7 as n")):
            (pressrun.folder / name).mkdir()
            (pressrun.folder / name / "report.xml").write_text(REPORT.format(sql))
        children = psutil.Process(pressrun.processes["up"].pid).children()
        (worker,) = (each for each in children if "refresher" in each.cmdline())

        failed = pressrun.command("run", "./endless", status=1)
        assert "took longer than 1 seconds" in failed.stderr
        worker.wait(30)
        pressrun.command("run", "./plain", "--out", "out")
        assert (pressrun.folder / "out" / "q.csv").read_text().split() == ["n", "7"]
