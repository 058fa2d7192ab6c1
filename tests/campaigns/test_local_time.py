from datetime import datetime

import pytest

from pabal.campaigns.local_time import check_not_past, next_occurrence
from pabal.domain.messages import InvalidField


def unix(utc):
    return datetime.fromisoformat(f"{utc}Z").timestamp()


@pytest.mark.parametrize(
    ("local", "zone", "start", "sent"),
    [
        ("2027-03-14T12:00", "Asia/Seoul", "2027-03-01T00:00", "2027-03-14T03:00"),
        ("2027-03-14T12:00", "Asia/Kathmandu", "2027-03-01T00:00", "2027-03-14T06:15"),
        # Set while New York is at -5, for when it is at -4.
        ("2027-03-14T12:00", "America/New_York", "2027-03-01T00:00", "2027-03-14T16:00"),
        ("2027-03-14T02:30", "America/New_York", "2027-03-01T00:00", "2027-03-14T07:30"),
        ("2027-11-07T01:30", "America/New_York", "2027-11-01T00:00", "2027-11-07T05:30"),
        # It has passed, and the next noon is 23 hours after it.
        ("2027-03-13T12:00", "America/New_York", "2027-03-13T18:00", "2027-03-14T16:00"),
    ],
)
def test_a_local_time_follows_each_zones_clocks(local, zone, start, sent):
    assert next_occurrence(datetime.fromisoformat(local), zone, unix(start)) == unix(sent)


def test_it_is_refused_only_once_it_has_passed_for_everyone():
    noon, now = datetime.fromisoformat("2027-03-14T12:00"), unix("2027-03-14T04:00")
    check_not_past(noon, ["Asia/Seoul", "Europe/Paris"], now)
    for local in noon, datetime.min, datetime.max:
        with pytest.raises(InvalidField):
            check_not_past(local, ["Asia/Seoul"], now)
