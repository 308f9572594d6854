"""The short form of `python -m tests.fuzz`."""

import pytest

from pressrun.runtime.errors import Internal, InvalidArgument
from tests.fuzz import campaign
from tests.fuzz.campaign import Tally, Target, try_next
from tests.fuzz.targets import TARGETS

ROUNDS = {"report": 25, "layout": 12, "query": 8, "formula": 12, "parameter": 300, "package": 150}


@pytest.mark.parametrize("parser", TARGETS)
def test_any_input_is_usable_or_clearly_refused(parser, tmp_path):
    tally = Tally()
    # The samples change with the manual, so go on until both ways have been taken.
    while tally.tried < ROUNDS.get(parser, 60) or not (tally.accepted and tally.refused):
        try_next(TARGETS[parser], 1, tally, tmp_path)
        assert not tally.faults, "\n".join(tally.faults.values())
        assert tally.tried < 500, tally


@pytest.mark.parametrize(
    "error",
    [
        KeyError("name"),
        Internal("DEFECT", "Something went wrong in Pressrun."),
        InvalidArgument("BAD", "Wrong."),
    ],
)
def test_a_crash_or_a_curt_refusal_is_a_fault(error):
    def use(*_):
        raise error

    tally = Tally()
    try_next(Target(lambda _: "the input", use), 1, tally, None)
    (report,) = tally.faults.values()
    assert "the input" in report


def test_a_hang_is_a_fault_even_if_errors_are_caught(monkeypatch):
    def use(*_):
        try:
            while True:
                pass
        except Exception:
            return

    monkeypatch.setattr(campaign, "HANG_SECONDS", 0.01)
    tally = Tally()
    try_next(Target(lambda _: "", use), 1, tally, None)
    assert [place.split()[0] for place in tally.faults] == ["Hang"]
