"""The client's decisions, with scripted answers and a clock of the test's own."""

import json
import pickle
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pabal.client as public
from pabal.client import bulk, operations
from pabal.client.calls import Api, ApiResponse, NoResponse, Pause
from pabal.client.results import Device, read
from pabal.delivery.intake.requests import MAX_RECIPIENTS
from pabal.framework.http.bodies import MAX_BODY_BYTES

LOST, REFUSED = NoResponse("reset", maybe_sent=True), NoResponse("refused", maybe_sent=False)


def answer(status, retry_after=None, **body):
    headers = {"retry-after": retry_after} if retry_after else {}
    return ApiResponse(status, headers, json.dumps(body).encode())


def users_of(request):
    return [to["user"] for one in json.loads(request.body)["messages"] for to in one["to"]]


def accept(request):
    return answer(202, ids=users_of(request))


class Script:
    """Gives its replies in turn, and the last one for ever."""

    def __init__(self, *replies, oversleep=0):
        self.now = 0
        self.requests, self.times = [], []
        self._replies, self._oversleep = list(replies), oversleep

    def run(self, operation, *args, **kwargs):
        plan = operation(Api("http://pabal.test", 30, 60, lambda: self.now), *args, **kwargs)
        reply = None
        try:
            while True:
                reply = self._do(plan.send(reply))
        except StopIteration as end:
            return end.value

    def send(self, **options):
        return self.run(operations.send, "push", {"user": "u"}, body="Hi", **options)

    def send_to_all(self, users, **options):
        to = ({"user": str(user)} for user in users)
        return self.run(bulk.send_to_all, "push", to, lane="bulk", **options)

    def _do(self, need):
        if isinstance(need, Pause):
            self.now += need.seconds + self._oversleep
            return None
        self.requests.append(need)
        self.times.append(self.now)
        reply = self._replies.pop(0) if len(self._replies) > 1 else self._replies[0]
        return reply(need) if callable(reply) else reply


def test_retries_repeat_one_request_and_wait_as_long_as_they_are_told():
    script = Script(LOST, answer(429, "7"), ApiResponse(502, {}, b"<html>"), answer(202, ids=["a"]))
    assert script.send() == "a"
    assert script.requests == [script.requests[0]] * 4
    assert script.times[2] - script.times[1] >= 7
    script.send()
    assert script.requests[-1].headers != script.requests[0].headers


@pytest.mark.parametrize("oversleep", [0, 1000])
def test_a_made_up_key_lasts_minutes_and_no_attempt_outlives_it(oversleep):
    script = Script(LOST, oversleep=oversleep)
    with pytest.raises(public.Unreachable):
        script.send()
    lifetime = int(script.requests[0].headers["Idempotency-Key-Lifetime"])
    assert script.times[-1] + 30 < lifetime <= 300
    assert len(script.times) in (range(12, 40) if not oversleep else [1])


def test_a_callers_own_key_gets_the_default_lifetime():
    script = Script(answer(202, ids=["a"]))
    script.send(idempotency_key="주문-1")
    assert script.requests[0].headers.keys() == {"Idempotency-Key", "Content-Type"}


@pytest.mark.parametrize(
    ("replies", "kind", "in_doubt"),
    [
        ([REFUSED], public.Unreachable, False),
        ([LOST, REFUSED], public.Unreachable, True),
        ([LOST, answer(401)], public.Unauthorized, True),
        ([answer(503)], public.Unavailable, True),
        ([answer(429, "3600")], public.RateLimited, False),
        ([ApiResponse(200, {}, b"<html>")], public.ApiError, True),
        ([ApiResponse(302, {}, b"")], public.ApiError, False),
    ],
)
def test_an_error_says_whether_the_message_may_have_been_accepted(replies, kind, in_doubt):
    script = Script(*replies)
    with pytest.raises(kind) as caught:
        script.send()
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy), copy.in_doubt) == (kind, str(caught.value), in_doubt)
    assert script.now < 60


@pytest.mark.parametrize(
    ("operation", "args", "options"),
    [
        (operations.call, ("POST", "/v1/holds", {}), {}),
        (operations.put_consent, ({"user": "u"}, "push"), {"ads": True}),
    ],
)
def test_what_is_unsafe_to_repeat_is_retried_only_while_it_had_no_effect(operation, args, options):
    script = Script(REFUSED, answer(429), LOST)
    with pytest.raises(public.Unreachable):
        script.run(operation, *args, **options)
    assert len(script.requests) == 3


def test_the_limits_are_those_of_the_api():
    assert (bulk.MAX_RECIPIENTS, bulk.MAX_BYTES) == (MAX_RECIPIENTS, MAX_BODY_BYTES)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.tuples(st.text('가a"', max_size=40), st.integers(0, 12)), max_size=8))
def test_batches_keep_to_both_limits_and_every_recipient_keeps_its_place_and_text(shapes):
    requests = [
        {"lane": "bulk", "body": body, "to": [{"user": f"{n}.{i}"} for i in range(count)]}
        for n, (body, count) in enumerate(shapes)
    ]
    script = Script(accept)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bulk, "MAX_RECIPIENTS", 7)
        patch.setattr(bulk, "MAX_BYTES", 220)
        ids = script.run(bulk.send_many, requests)
    assert all(len(one.body) <= 220 and 0 < len(users_of(one)) <= 7 for one in script.requests)
    sent = [one for request in script.requests for one in json.loads(request.body)["messages"]]
    expected = [(to["user"], request["body"]) for request in requests for to in request["to"]]
    assert [(to["user"], one["body"]) for one in sent for to in one["to"]] == expected
    assert ids == [user for user, _ in expected]


def test_a_bulk_send_reads_no_further_than_its_batch_and_says_what_is_in_doubt():
    users = iter(range(10**9))
    with pytest.raises(public.BulkStopped) as caught:
        Script(accept, LOST).send_to_all(users)
    assert (len(caught.value.ids), caught.value.doubtful, next(users)) == (1000, 1000, 2000)


def test_an_iterable_that_fails_still_tells_what_was_accepted():
    with pytest.raises(public.BulkStopped) as caught:
        Script(accept).send_to_all(1 / (1500 - n) for n in range(2000))
    assert (len(caught.value.ids), caught.value.doubtful) == (1000, 0)
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    "refusal", [answer(413), answer(422, code="payload_too_large", field="messages[0].to")]
)
def test_a_batch_that_is_too_large_is_halved(refusal):
    script = Script(lambda request: refusal if len(users_of(request)) > 300 else accept(request))
    assert script.send_to_all(range(1100), idempotency_key="k") == list(map(str, range(1100)))
    taken = [request for request in script.requests if len(users_of(request)) <= 300]
    assert len({request.headers["Idempotency-Key"] for request in taken}) == len(taken) == 5


def test_results_ignore_unknown_fields():
    document = {"kind": "fcm", "token": "…", "registered_at": "2027-01-01T00:00:00Z", "new": 1}
    assert read(Device, document) == Device("fcm", "…", datetime(2027, 1, 1, tzinfo=UTC), None)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda script: script.send(idempotency_key=""),
        lambda script: script.send(idempotency_key="a\r\nb: c"),
        lambda script: script.run(operations.delete_user, ""),
        lambda script: script.run(operations.search_page, {"user": None}, None),
    ],
)
def test_an_argument_that_could_mean_something_else_is_refused_before_any_request(mistake):
    script = Script()
    with pytest.raises(ValueError, match="must"):
        mistake(script)
