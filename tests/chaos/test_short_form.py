"""A handful of faults in each profile. `make chaos` has them all, hundreds of times."""

import pytest

from tests.chaos.rig import Scale
from tests.chaos.trial import trial

SHORT = Scale(workers=1, lease_seconds=2, grace_seconds=1, outage_seconds=1)
FAULTS = {
    "embedded": [
        "kill a refresher worker",
        "freeze a renderer worker",
        "fill the disk",
        "stop the source",
        "repeat and reorder messages",
    ],
    "cluster": [
        "kill renderer",
        "crash the state database",
        "kill NATS and wipe it",
        "stop S3",
    ],
}


@pytest.mark.timeout(400)
@pytest.mark.parametrize("profile", FAULTS)
def test_no_check_is_violated(profile, tmp_path):
    faults = FAULTS[profile]
    assert trial(profile, tmp_path.resolve(), SHORT, 1, len(faults), faults) == []
