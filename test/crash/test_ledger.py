"""The audit accepts what a recovery may do, and nothing else."""

import pytest

from rigs.ledger import Ledger, Violation

COMMITTED, PREPARED, SURVIVOR, DISCARDED, STRANGER = range(5)


def recovered_once(discards_for_good=True):
    ledger = Ledger(
        begun={COMMITTED, PREPARED, SURVIVOR, DISCARDED}, prepared={PREPARED}, committed={COMMITTED}
    )
    ledger.audit({COMMITTED, SURVIVOR}, {PREPARED}, discards_for_good=discards_for_good)
    return ledger


@pytest.mark.parametrize(
    ("committed", "prepared", "problem"),
    [
        ({SURVIVOR}, {PREPARED}, "acknowledged commits were lost"),
        ({SURVIVOR}, {PREPARED, COMMITTED}, "acknowledged commits were lost"),
        ({COMMITTED, SURVIVOR}, set(), "prepared transactions were lost"),
        ({COMMITTED}, {PREPARED}, "of an earlier recovery were lost"),
        ({COMMITTED, SURVIVOR, DISCARDED}, {PREPARED}, "came back"),
        ({COMMITTED, SURVIVOR}, {PREPARED, DISCARDED}, "came back"),
        ({COMMITTED, SURVIVOR, STRANGER}, {PREPARED}, "never begun"),
    ],
)
def test_a_broken_promise_is_a_violation(committed, prepared, problem):
    with pytest.raises(Violation, match=problem):
        recovered_once().audit(committed, prepared, discards_for_good=True)


def test_what_stock_discarded_may_return_but_must_then_stay():
    ledger = recovered_once(discards_for_good=False)
    ledger.audit({COMMITTED, PREPARED, SURVIVOR, DISCARDED}, set(), discards_for_good=False)
    with pytest.raises(Violation, match="of an earlier recovery were lost"):
        ledger.audit({COMMITTED, PREPARED, SURVIVOR}, set(), discards_for_good=False)
