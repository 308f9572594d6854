"""`pressrun migrate`."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from pressrun.runtime.settings import SERVICES
from tests.support.deployment import Deployment


def test_several_may_migrate_at_once(tmp_path, state_settings, offline, set_environment):
    pressrun = Deployment(tmp_path / "work", **state_settings)
    with ThreadPoolExecutor() as threads:
        together = list(threads.map(pressrun.command, ["migrate"] * 3))
    said = {line for done in together for line in done.stdout.splitlines()}
    assert said >= {f"{name}: migrated" for name in SERVICES}
    set_environment(pressrun.environment)
    again = offline("migrate").out.splitlines()
    assert again == [f"{name}: up to date" for name in SERVICES]


def test_state_from_a_newer_version_is_refused(tmp_path, offline, set_environment):
    set_environment({"PRESSRUN_HOME": tmp_path / "home"})
    assert offline("migrate", "catalog").out == "catalog: migrated\n"
    with closing(sqlite3.connect(tmp_path / "home/state/catalog.sqlite")) as state, state:
        state.execute("update alembic_version set version_num = '9999'")
    assert "newer Pressrun" in offline.refused("migrate", "catalog")
