"""Pabal's guarantees, each as a check of what the vendor simulators really received.

Give every push a unique `data["n"]` and every text or email a unique `[n=…]` in its body, note each
202 as a `Submitted`, and turn the simulators' records into `Arrival`s with `arrivals_of`. A
delivery is one message to one token (a device's, a number in E.164 or an email address), whichever
vendor carries it. Times are epoch seconds. A checker does no I/O; it raises `GuaranteeBroken`,
which shows the offenders.
"""

import itertools
import math
import re
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum
from fnmatch import fnmatch
from zoneinfo import ZoneInfo

from pabal.domain.masking import masked
from pabal.simulator import Fate

_OFFENDERS_SHOWN = 10
_LONGEST_WAIT = 60
_FEWEST_TRIES = 3
"""That a vendor must see before Pabal gives up. Not all attempts reach it."""
_TIME_TO_RECORD = 0.25
"""Seconds that a running sender may need to put a call on the wire, or its answer on record."""
_SMS = "sms:"
_GAVE_UP = {"failed", "expired", "suppressed", "cancelled", "unknown"}
_WENT = {"sent", "delivered"}
_MARK = re.compile(r"\[n=([^\]]+)\]")
DEAD_TOKEN = {
    "UNREGISTERED",
    "Unregistered",
    "ExpiredToken",
    "BadDeviceToken",
    "DeviceTokenNotForTopic",
}
_NO_SUCH_RECIPIENT = DEAD_TOKEN | {"3032", "-2019", "21211", "5.1.1"}
_NO_SUBSCRIBER = {"solapi": "3032", "nhn": "3001", "twilio": "30005"}
"""Each vendor's code in a receipt for a number that is not in use."""
_TAKE_NO_TTL = {"solapi", "nhn", "smtp"}


class GuaranteeBroken(AssertionError):
    pass


@dataclass(frozen=True, slots=True)
class Submitted:
    """A message that the API answered with 202."""

    n: str
    id: str
    tokens: Sequence[str]
    lane: str = "realtime"
    group: Hashable | None = None
    """Equal for messages of one caller, recipient and ordering key; None if it is unordered."""
    position: int = 0
    """In the order accepted."""
    accepted_at: float = 0.0
    expires_at: float = math.inf
    channel: str = "push"
    kind: str | None = None
    """Of recipient: user, fcm, apns, phone or email."""
    barred: bool = False
    """It may rightly be suppressed, as an ad to someone who soon withdraws consent may."""
    fallback: str | None = None
    """The number that is to get a text if its push or AlimTalk fails."""
    user: str | None = None
    """Who it is for, if it is addressed to a user."""
    may_wait: bool = False
    """Nothing bounds its delay, as for one at the end of its own caller's flood."""


@dataclass(frozen=True, slots=True)
class Permission:
    """What the owner of a token had agreed to. Its times are those at which the API answered."""

    time_zone: str = "Asia/Seoul"
    night: bool = False
    since: float = 0.0
    until: float = math.inf


class Answered(StrEnum):
    ACCEPTED = "accepted"
    REFUSED = "refused"
    """A 4xx, a refusal inside a 200 or by a mail server, or a stream that was not processed."""
    SERVER_ERROR = "server error"
    NEVER = "never"
    """The vendor hung, reset the stream or cut the connection, or a proxy's page said 200."""
    ABANDONED = "abandoned"
    """The sender died, or gave up, before the answer."""


@dataclass(frozen=True, slots=True)
class Arrival:
    n: str
    token: str
    at: float
    answered: Answered = Answered.ACCEPTED
    kept_until: float | None = None
    """The TTL or expiration passed on to the vendor, as a time; None if there was none."""
    took: float = 0.0
    """Seconds until it was answered or lost."""
    vendor: str | None = None
    delivered: bool | None = None
    """What a text vendor did with it in the end, even if it never answered; None if no result."""
    result_at: float | None = None
    timed_out: bool = False
    """The sender waited for the whole of its time limit."""
    throttled: bool = False
    is_alimtalk: bool = False
    refused_for_good: bool = False
    refused_by_receipt: bool = False
    """Its receipt blamed the recipient, and not the vendor or the network."""

    @property
    def spares_fallback(self):
        return self.delivered or (self.answered is Answered.ACCEPTED and self.delivered is None)


class Cause(StrEnum):
    """Why a delivery arrived again."""

    REFUSED = "refused"
    SERVER_ERROR = "server error"
    UNANSWERED = "unanswered"
    CRASH = "crash"
    MARK = "mark"
    """Redis had lost its mark, or could not take or give it."""
    RECEIPT = "receipt"
    """A vendor that had lost its trust refused it by receipt."""


def arrivals_of(received, n_by_mailbox=None):
    """The simulators' `Received` records that carry an `n`, as `Arrival`s in order of time.

    A mail server may refuse before it has read the text, so such mail is known by its mailbox.
    """
    arrivals = []
    for push in received:
        n, kept_until = _READERS.get(push.vendor, _read_text)(push)
        if n is None and n_by_mailbox:
            n = n_by_mailbox.get(push.token)
        if n is not None:
            took = (push.ended_at or push.at) - push.at
            result = (push.content.delivered, push.content.result_at) if push.content else ()
            how = (_answered(push), kept_until, took, push.vendor, *result)
            is_alimtalk = bool(push.content) and push.content.type == "ATA"
            facts = {"throttled": push.status == 429, "is_alimtalk": is_alimtalk}
            facts["refused_for_good"] = push.reason in _NO_SUCH_RECIPIENT
            if push.content and push.content.delivered is False:
                facts["refused_by_receipt"] = push.content.result == _NO_SUBSCRIBER.get(push.vendor)
            arrivals.append(Arrival(n, push.token, push.at, *how, **facts))
    return _doubting_mass_refusals(_by_time(arrivals))


def _doubting_mass_refusals(arrivals, least=5, within=3.0):
    """Let a text or email be retried if its vendor called many recipients unknown at once.

    The guarantee of bounded repeats allows this for a vendor that refuses nearly everything.
    """
    refusals = [a for a in arrivals if a.refused_for_good and a.vendor not in ("fcm", "apns")]
    times = [refusal.at for refusal in refusals]

    def is_one_of_many(arrival):
        start = bisect_left(times, arrival.at - within)
        nearby = refusals[start : bisect_left(times, arrival.at + within)]
        return len({each.token for each in nearby if each.vendor == arrival.vendor}) >= least

    return [
        replace(a, refused_for_good=False) if a.refused_for_good and is_one_of_many(a) else a
        for a in arrivals
    ]


def with_time_outs(arrivals, time_outs, *, settle=2.0):
    """An answer that came as the sender's time limit ran out was no answer to the sender.

    `time_outs` has, by `n`, the (masked address, start, end) of each call that ran that long.
    """
    repeated = {earlier for earlier, _ in _repeats(a for a in arrivals if a.n in time_outs)}

    def was_cut_off(arrival, address, start, end):
        if masked(arrival.token) != address:
            return False
        # What comes after the end is the next attempt, unless the simulator was late to read it.
        is_that_call = start <= arrival.at and (arrival.at <= end or arrival in repeated)
        return is_that_call and abs(end - arrival.at - arrival.took) <= settle

    def reviewed(arrival):
        if not any(was_cut_off(arrival, *span) for span in time_outs.get(arrival.n, ())):
            return arrival
        answered = Answered.ABANDONED if arrival.answered is Answered.ACCEPTED else arrival.answered
        return replace(arrival, answered=answered, timed_out=True)

    return list(map(reviewed, arrivals))


def with_fallbacks(submitted, arrivals):
    """Both, with each fallback as a further delivery of its message wherever one is owed.

    Its token is "sms:" and the number, to tell it from an AlimTalk to that number.
    """
    numbers = {message.n: message.fallback for message in submitted if message.fallback}

    def is_fallback(arrival):
        return arrival.token == numbers.get(arrival.n) and not arrival.is_alimtalk

    spared = {one.n for one in arrivals if one.spares_fallback and not is_fallback(one)}
    owed = numbers.keys() - spared
    return (
        [
            replace(m, tokens=(*m.tokens, _SMS + m.fallback)) if m.n in owed else m
            for m in submitted
        ],
        [replace(one, token=_SMS + one.token) if is_fallback(one) else one for one in arrivals],
    )


def check_no_loss(submitted, arrivals, status_of=lambda message_id: None):
    """The vendor took every delivery, or a final status gives the reason why not.

    `status_of(id)` gives the body of `GET /v1/messages/{id}`, or None. It is asked only about
    messages that missed a device or had none.
    """
    taken = _first_taken(arrivals)
    offenders = []
    for message in _some(submitted):
        missed = [token for token in message.tokens if (message.n, token) not in taken]
        if missed or not message.tokens:
            status = status_of(message.id)
            if not _explains(status, len(missed) or 1):
                offenders.append(f"n={message.n} id={message.id} missed {missed}; status {status}")
    _require("no loss", offenders)


def check_bounded_repeats(
    arrivals,
    crashes=(),
    in_flight_cap=math.inf,
    *,
    thaws=(),
    cuts=(),
    marks_away=(),
    marks_lost=(),
    never_unchecked=(),
    never_resent=(),
    distrusted=(),
    settle=2.0,
):
    """Every repeat has an allowed cause. Returns a `Counter` of repeats by `Cause`.

    `crashes` are times taken just before each kill or freeze. Each excuses only sends made within
    `settle` seconds of it, and no more of them than the vendors really had in flight (see
    `_calls_in_flight`), nor than `in_flight_cap`. `cuts` are the (vendor, time) of dropped
    connections, which can destroy an answer on its way: such a send counts as unanswered.

    A send that froze before it had left arrives just after one of the `thaws`, and counts against
    the freeze before it.
    In the spans of `marks_away` no mark could be read or written, which excuses any `n` but those
    `never_unchecked`. Each of `marks_lost` is (written since, lost from, until).

    An `n` that is `never_resent` must not go again after an unanswered call. A vendor's word that
    there is no such recipient is as final as its acceptance. But if a receipt said so, the text may
    go to another vendor once the first is `distrusted`: (vendor, when its receipt breaker opened).
    """
    causes, offenders = Counter(), []
    by_crash = defaultdict(list)
    for earlier, later in _repeats(arrivals):
        repeat = f"n={later.n} to {later.token}: {_show(earlier)}, then again at {later.at:.3f}"
        crash = _crash_behind(earlier, later, crashes, thaws, settle)
        away = () if later.n in never_unchecked else marks_away
        is_over = earlier.answered is Answered.ACCEPTED or (
            earlier.refused_for_good and earlier.vendor == later.vendor and not earlier.timed_out
        )
        if later.n not in never_resent and _is_resend(earlier, later, distrusted):
            causes[Cause.RECEIPT] += 1
        elif is_over and _had_no_mark(earlier, later, away, marks_lost, settle):
            causes[Cause.MARK] += 1
        elif (is_over or earlier.answered is Answered.ABANDONED) and crash is not None:
            causes[Cause.CRASH] += 1
            by_crash[crash].append((earlier, repeat))
        elif earlier.answered in _UNANSWERED and later.n in never_resent and crash is None:
            offenders.append(repeat)
        elif not is_over:
            causes[_CAUSES[earlier.answered]] += 1
        elif any(
            earlier.at <= at and _cut_off(earlier, later, at, settle)
            for at in _cuts_of(earlier, cuts)
        ):
            causes[Cause.UNANSWERED] += 1
        else:
            offenders.append(repeat)
    for crash, repeats in by_crash.items():
        firsts, lines = zip(*repeats, strict=True)
        cap = min(in_flight_cap, _calls_in_flight(arrivals, crash, firsts, settle))
        if len(repeats) > cap:
            offenders.append(
                f"{len(repeats)} repeats for the crash at {crash:.3f}, but at most {cap} calls "
                f"were in flight, such as {lines[0]}"
            )
    _require("bounded repeats", offenders)
    return causes


def check_no_repeats(arrivals, since, until):
    """In a graceful restart, say, every call is seen through, so none has to be made again."""
    offenders = [
        f"n={later.n} to {later.token}: {_show(earlier)}, then again at {later.at:.3f}"
        for earlier, later in _repeats(a for a in arrivals if since - a.took <= a.at <= until)
        if earlier.answered in (Answered.ACCEPTED, Answered.ABANDONED) and not earlier.timed_out
    ]
    _require("no repeats without a crash", offenders)


def check_fallbacks(submitted, arrivals, status_of, *, crashes=(), cuts=(), settle=2.0):
    """A text was tried if the first channel failed, and otherwise not. Follows `with_fallbacks`.

    It may follow a send whose answer was perhaps lost, and is not owed once the message expired.
    """
    by_n, offenders = _by_n(arrivals), []
    for message in _some([message for message in submitted if message.fallback]):
        firsts = [one for one in by_n[message.n] if not one.token.startswith(_SMS)]
        fell_back = len(firsts) < len(by_n[message.n])
        good = [one for one in firsts if one.spares_fallback]
        if not (good or fell_back or (status_of(message.id) or {}).get("status") == "expired"):
            offenders.append(f"n={message.n} never fell back: {status_of(message.id)}")
        offenders += [
            f"n={message.n} fell back, though it was {_show(send)}"
            for send in (good if fell_back else ())
            if send.answered is Answered.ACCEPTED
            and not any(_in_flight(send, at, settle) for at in (*crashes, *_cuts_of(send, cuts)))
        ]
    _require("fallback", offenders)


def check_withheld(waiting, arrivals, until):
    """None of these was sent before `until`, since it could not be checked."""
    numbers = _some({message.n for message in waiting})
    early = [one for one in arrivals if one.n in numbers and one.at < until]
    _require("no unchecked send", [f"n={one.n} was {_show(one)}" for one in early])


def check_demanded_waits(arrivals, wait):
    """A vendor that answered 429 did not get that delivery again for the `wait` that it named."""
    _some([one for one in arrivals if one.throttled])
    by_vendor = defaultdict(list)
    for arrival in arrivals:
        by_vendor[arrival.vendor].append(arrival)
    offenders = [
        f"n={later.n} to {later.token}: {_show(earlier)}, then again at {later.at:.3f}"
        for its_own in by_vendor.values()
        for earlier, later in _repeats(its_own)
        if earlier.throttled and later.at < earlier.at + wait
    ]
    _require("a vendor's wait", offenders)


def check_order(submitted, arrivals):
    """On each device, a group's messages are first answered, and first taken, in their order.

    The second shows a message that overtook another's retry. Unanswered attempts do not count.
    """
    ordered = {message.n: message for message in submitted if message.group is not None}
    _some(ordered)
    answered = [one for one in arrivals if one.answered not in _UNANSWERED]
    offenders = {}
    for firsts in (_firsts(answered), _first_taken(arrivals)):
        furthest = {}
        for arrival in firsts.values():
            if message := ordered.get(arrival.n):
                queue = (message.lane, message.group, arrival.token)
                ahead = furthest.setdefault(queue, message)
                if ahead.position > message.position:
                    offenders[arrival.n, arrival.token] = (
                        f"group {message.group} on {arrival.token}: n={message.n} (position "
                        f"{message.position}) came after n={ahead.n} (position {ahead.position})"
                    )
                else:
                    furthest[queue] = message
    _require("order", list(offenders.values()))


def check_no_stale_sends(submitted, arrivals, *, slack=1.0, queueing=0.0):
    """Nothing arrived after its expiry, and no vendor was left free to deliver after it.

    `slack` is the time allowed from the start of a send to its arrival. A TTL in seconds is
    reckoned before the request's `queueing` for a connection.
    """
    expiries = {message.n: message.expires_at for message in submitted}
    _some([expiry for expiry in expiries.values() if expiry < math.inf])
    offenders = []
    for arrival in arrivals:
        expiry = expiries.get(arrival.n, math.inf)
        which = f"n={arrival.n} to {arrival.token}"
        if arrival.at > expiry + slack:
            offenders.append(f"{which} arrived {arrival.at - expiry:.3f} s after its expiry")
        elif arrival.kept_until is None:
            if arrival.vendor not in _TAKE_NO_TTL:
                offenders.append(f"{which} gave the vendor no TTL")
        elif arrival.kept_until > expiry + slack + queueing:
            late = arrival.kept_until - expiry
            offenders.append(f"{which} may be delivered {late:.3f} s after its expiry")
    _require("no stale sends", offenders)


def check_isolation(bystanders, arrivals, *, within, share=1.0):
    """Messages outside a flooded lane or a dead vendor were not held up by it.

    All their deliveries were taken, and at least `share` of them `within` seconds of the 202.
    """
    waits, missing = _waits(bystanders, arrivals)
    late = [
        f"n={arrival.n} to {arrival.token} waited {arrival.at - since:.3f} s, over {within} s"
        for since, arrival in waits
        if arrival.at - since > within
    ]
    too_many = len(waits) - len(late) < share * len(waits)
    _require("isolation", missing + (late if too_many else []))


def check_no_stall(bystanders, arrivals, *, longest_pause, rebalances):
    """A broken or slow record held up no others, and the caller counted no `rebalances`.

    All the others' deliveries were taken, and while any was waiting, no more than `longest_pause`
    seconds passed without one being taken.
    """
    waits, offenders = _waits(bystanders, arrivals)
    if rebalances:
        offenders.insert(0, f"{rebalances} rebalances")
    waits.sort(key=lambda wait: wait[1].at)
    oldest_waiting = list(itertools.accumulate((since for since, _ in reversed(waits)), min))
    previous = -math.inf
    for (_, arrival), oldest in zip(waits, reversed(oldest_waiting), strict=True):
        pause = arrival.at - max(previous, oldest)
        if pause > longest_pause:
            offenders.append(f"nothing was taken for {pause:.3f} s before n={arrival.n}")
        previous = arrival.at
    _require("no stall", offenders)


def check_consent(submitted, arrivals, permissions, *, slack=2.0):
    """No advertisement was even attempted without consent, or could arrive in quiet hours.

    `permissions` has a `Permission` for each token that ever had one. `slack` is the time allowed
    from a withdrawal to the arrival of a send that was already decided.
    """
    ads = _some({message.n for message in submitted if message.lane == "ad"})
    offenders = []
    for arrival in (arrival for arrival in arrivals if arrival.n in ads):
        permission = permissions.get(arrival.token)
        which = f"n={arrival.n} to {arrival.token}"
        if permission is None or arrival.at < permission.since:
            offenders.append(f"{which} had no consent")
        elif arrival.at > permission.until + slack:
            offenders.append(f"{which} came {arrival.at - permission.until:.3f} s after a refusal")
        elif not permission.night and arrival.vendor != "smtp":
            local = datetime.fromtimestamp(arrival.at, ZoneInfo(permission.time_zone))
            evening = local.replace(hour=21, minute=0, second=0, microsecond=0)
            if not evening - timedelta(hours=13) <= local < evening:
                offenders.append(f"{which} arrived at {local:%H:%M:%S}, in quiet hours")
            elif arrival.vendor not in _TAKE_NO_TTL and (
                (arrival.kept_until or math.inf) >= evening.timestamp()
            ):
                offenders.append(f"{which} may be delivered in quiet hours")
    _require("consent", offenders)


def check_statuses(submitted, arrivals, status_of, now, *, crashes=(), cuts=(), settle=2.0):
    """Every message has a final status, and it is the one that the vendors' records bear out.

    The one exception is a send cut off by a crash, which expired or lost its consent before it
    could be repeated.
    A send in flight at a freeze or a cut may be `unknown`, which claims nothing.
    """
    by_n, offenders = _by_n(arrivals), []
    for message in _some(submitted):
        status, seen = status_of(message.id), by_n[message.n]
        if not status or not status["final"]:
            complaint = "is not final"
        else:
            complaint = _disagreement(message, status, seen, now, crashes, cuts, settle)
        if complaint:
            vendors = [f"{_show(arrival)}, delivered {arrival.delivered}" for arrival in seen]
            offenders.append(f"n={message.n} id={message.id} {complaint}: {status}; {vendors}")
    _require("a true final status", offenders)


def check_recovery(submitted, arrivals, since, *, within=30.0):
    """Sending was back to normal `within` seconds after `since`. Returns how many it took.

    It is back once every path has carried a message accepted since then, and all that was accepted
    up to that one has gone too, if it ever went. A path is a lane, channel and kind of recipient.
    """
    taken, resumed, waits = _first_taken(arrivals), {}, []
    for message in _some(submitted):
        path = message.lane, message.channel, message.kind
        resumed.setdefault(path, math.inf)
        for arrival in filter(None, (taken.get((message.n, token)) for token in message.tokens)):
            waits.append((message.accepted_at, arrival))
            if message.accepted_at >= since:
                resumed[path] = min(resumed[path], message.accepted_at)
    _require(
        "recovery", [f"{path} never sent again" for path in resumed if resumed[path] == math.inf]
    )
    all_resumed = max(resumed.values())
    backlog = [arrival for accepted_at, arrival in waits if accepted_at <= all_resumed]
    late = [arrival for arrival in _by_time(backlog)[::-1] if arrival.at > since + within]
    _require(
        "recovery", [f"n={a.n} went {a.at - since:.1f} s after, over {within} s" for a in late]
    )
    return max(arrival.at for arrival in backlog) - since


def check_alerts(alerts, faults, *, and_no_other=True, lag=0.0):
    """Each fault opened its alerts once, no alert blamed anything else, and all have closed.

    An alert is (subject, opened_at, closed_at or None). A fault is (from, until, the subjects that
    it must open, patterns of those that it may). The latter can open up to `lag` seconds later.
    """
    offenders = [f"{subject} never closed" for subject, _, closed_at in alerts if not closed_at]
    strays = list(alerts)
    for began, ended, must, _ in faults:
        during = [alert for alert in strays if began <= alert[1] <= ended]
        for subject in must:
            if first := next((alert for alert in during if alert[0] == subject), None):
                strays.remove(first)
            else:
                offenders.append(f"{subject} did not open between {began:.1f} and {ended:.1f}")
    for began, ended, _, may in faults:
        during = [alert for alert in strays if began <= alert[1] <= ended + lag]
        allowed = [alert for alert in during if any(fnmatch(alert[0], each) for each in may)]
        strays = [alert for alert in strays if alert not in allowed]
    if and_no_other:
        offenders += [f"{subject} opened at {at:.1f} for no fault" for subject, at, _ in strays]
    _require("the right alert", offenders)


def _disagreement(message, status, seen, now, crashes, cuts, settle):
    """What is wrong with a final status, given the message's arrivals."""
    said, deliveries = status["status"], [each["status"] for each in status["deliveries"]]
    taken = [one for one in seen if one.answered is Answered.ACCEPTED or one.delivered]
    tokens = {one.token for one in taken}
    if max(said in _WENT, sum(map(_WENT.__contains__, deliveries))) > len(tokens):
        return "claims more than the vendors took"
    is_expired = message.expires_at <= now
    unaccounted = Counter(deliveries or [said])
    for token in tokens:
        sends = [one for one in taken if one.token == token]
        fitting = _fitting_statuses(sends, crashes, cuts, is_expired, settle)
        if message.barred and all(_in_flight_at_any(send, crashes, settle) for send in sends):
            fitting.append("suppressed")
        if not (match := next((each for each in fitting if unaccounted[each]), None)):
            return f"should be {' or '.join(fitting)}"
        unaccounted[match] -= 1
    answers = {one.answered for one in seen}
    is_cut = (is_expired or message.lane == "ad") and any(  # The other lanes send again.
        message.accepted_at - settle <= at <= message.expires_at
        for at in (*crashes, *(at for _, at in cuts))
    )
    # A retry that would come too late is not waited for.
    is_late = is_expired or any(one.at + _LONGEST_WAIT >= message.expires_at for one in seen)
    is_refused = any(one.answered is Answered.REFUSED and not one.throttled for one in seen)
    may_give_up = is_refused or len(seen) >= _FEWEST_TRIES
    is_in_doubt = bool(answers - {Answered.ACCEPTED, Answered.REFUSED})
    is_stoppable = message.lane == "ad" or message.barred
    has_grounds = {
        "expired": is_late,
        "suppressed": message.barred or not message.tokens,
        "failed": may_give_up,
        "unknown": is_cut or (is_in_doubt and (is_late or may_give_up or is_stoppable)),
    }
    return next((f"is {s} without cause" for s in +unaccounted if not has_grounds.get(s)), None)


def _fitting_statuses(sends, crashes, cuts, is_expired, settle):
    """Of a delivery that a vendor took, once or more."""
    results = {True: "delivered", False: "failed", None: "sent"}
    fitting = sorted({"sent" if s.vendor == "smtp" else results[s.delivered] for s in sends})

    def was_in_flight(send, moments):
        return _in_flight_at_any(send, moments, settle)

    heard = [send for send in sends if send.answered is Answered.ACCEPTED]
    if not heard or all(was_in_flight(s, [*crashes, *_cuts_of(s, cuts)]) for s in sends):
        fitting.append("unknown")
    if is_expired and all(was_in_flight(send, crashes) for send in sends):
        fitting.append("expired")
    return fitting


def _read_fcm(push):
    message = _object(_object(push.payload).get("message"))
    android = _object(message.get("android"))
    n = _object(android.get("data") or message.get("data")).get("n")
    return n, push.at + float(android["ttl"].removesuffix("s")) if "ttl" in android else None


def _read_apns(push):
    expiration = push.headers.get("apns-expiration")
    # An expiration of 0 means one attempt, now.
    kept_until = None if expiration is None else float(expiration) or push.at
    return _object(push.payload).get("n"), kept_until


def _read_text(text):
    content = text.content
    mark = content and (_MARK.search(content.text) or _MARK.search(content.html or ""))
    validity = text.headers.get("ValidityPeriod", "")
    return mark[1] if mark else None, text.at + int(validity) if validity.isdecimal() else None


_UNANSWERED = (Answered.NEVER, Answered.ABANDONED)
_READERS = {"fcm": _read_fcm, "apns": _read_apns}
_CAUSES = {
    Answered.REFUSED: Cause.REFUSED,
    Answered.SERVER_ERROR: Cause.SERVER_ERROR,
    Answered.NEVER: Cause.UNANSWERED,
    Answered.ABANDONED: Cause.UNANSWERED,
}


def _object(value):
    return value if isinstance(value, dict) else {}


def _answered(push):
    if push.status is None:
        fates = {Fate.UNPROCESSED: Answered.REFUSED, Fate.ABANDONED: Answered.ABANDONED}
        return fates.get(push.fate, Answered.NEVER)
    if push.accepted:
        return Answered.ACCEPTED
    if (push.status, push.reason) == (200, "HTML"):
        return Answered.NEVER
    # A mail server's 5xx is a plain no.
    in_doubt = push.status >= 500 and push.vendor != "smtp"
    return Answered.SERVER_ERROR if in_doubt else Answered.REFUSED


def _by_time(arrivals):
    return sorted(arrivals, key=lambda arrival: arrival.at)


def _by_n(arrivals):
    by_n = defaultdict(list)
    for arrival in arrivals:
        by_n[arrival.n].append(arrival)
    return by_n


def _firsts(arrivals):
    firsts = {}
    for arrival in _by_time(arrivals):
        firsts.setdefault((arrival.n, arrival.token), arrival)
    return firsts


def _first_taken(arrivals):
    return _firsts(one for one in arrivals if one.answered is Answered.ACCEPTED or one.delivered)


def _repeats(arrivals):
    latest = {}
    for arrival in _by_time(arrivals):
        delivery = (arrival.n, arrival.token)
        if delivery in latest:
            yield latest[delivery], arrival
        latest[delivery] = arrival


def _is_resend(earlier, later, distrusted):
    return (
        earlier.refused_by_receipt
        and earlier.result_at <= later.at
        and earlier.vendor != later.vendor
        and any(vendor == earlier.vendor and at <= later.at for vendor, at in distrusted)
    )


def _in_flight(arrival, at, settle):
    # The simulator may read a request a little after its sender has died.
    return arrival.at - settle <= at <= arrival.at + arrival.took + settle


def _in_flight_at_any(send, moments, settle):
    return any(_in_flight(send, at, settle) for at in moments)


def _cuts_of(arrival, cuts):
    return [at for vendor, at in cuts if vendor == arrival.vendor]


def _cut_off(earlier, later, crash, settle):
    return _in_flight(earlier, crash, settle) and crash <= later.at


def _crash_behind(earlier, later, crashes, thaws, settle):
    """The time of the nearest kill or freeze that could have caused this repeat, or None."""
    if near := [at for at in crashes if _cut_off(earlier, later, at, settle)]:
        return min(near, key=lambda at: abs(at - earlier.at - earlier.took))
    for thaw in thaws:
        if earlier.at < thaw <= later.at <= thaw + settle:
            return max((at for at in crashes if at < thaw), default=None)
    return None


def _calls_in_flight(arrivals, crash, repeated, settle):
    """How many calls the vendors had open, or had only just answered, when a process crashed.

    On a starved machine the process may have stopped running some time before, at one of the
    `repeated` calls, so the busiest of those moments counts. So do calls that a simulator read
    after the crash and found abandoned. A wide `settle` therefore never adds up separate moments.
    """
    starts = sorted(one.at - _TIME_TO_RECORD for one in arrivals)
    ends = sorted(one.at + one.took + _TIME_TO_RECORD for one in arrivals)
    moments = {crash, *(one.at for one in repeated if one.at < crash)}
    read_late = sum(
        one.answered is Answered.ABANDONED and _TIME_TO_RECORD < one.at - crash <= settle
        for one in arrivals
    )
    return read_late + max(bisect_right(starts, at) - bisect_left(ends, at) for at in moments)


def _had_no_mark(earlier, later, away, lost, settle):
    answered = earlier.at + earlier.took

    def was_written_in(start, end):
        return start - settle <= answered <= end + settle

    return any(
        was_written_in(*span) or span[0] <= later.at <= span[1] + settle for span in away
    ) or any(
        was_written_in(start, end) and earlier.at <= end and lost_from <= later.at
        for start, lost_from, end in lost
    )


def _explains(status, missed):
    """A message has the best status of its deliveries, so `sent` may hide one that failed."""
    if not status or not status["final"]:
        return False
    if status["status"] in _GAVE_UP:
        return bool(status.get("reason"))
    deliveries = status.get("deliveries", [])
    return (
        sum(one["status"] in _GAVE_UP and bool(one.get("reason")) for one in deliveries) >= missed
    )


def _waits(messages, arrivals):
    """Each delivery's time of 202 and first taken arrival, and a line for each never taken."""
    taken = _first_taken(arrivals)
    waits, missing = [], []
    for message in _some(messages):
        for token in message.tokens:
            if arrival := taken.get((message.n, token)):
                waits.append((message.accepted_at, arrival))
            else:
                missing.append(f"n={message.n} to {token} was never taken")
    return waits, missing


def _show(arrival):
    return (
        f"{arrival.answered}{f' by {arrival.vendor}' if arrival.vendor else ''} at {arrival.at:.3f}"
    )


def _some(messages):
    if not messages:
        raise ValueError("No message bears on this guarantee, so the check would prove nothing")
    return messages


def _require(guarantee, offenders):
    if not offenders:
        return
    lines = offenders[:_OFFENDERS_SHOWN]
    if len(offenders) > len(lines):
        lines.append(f"and {len(offenders) - len(lines)} more")
    raise GuaranteeBroken(f'"{guarantee}" is broken:\n  ' + "\n  ".join(lines))
