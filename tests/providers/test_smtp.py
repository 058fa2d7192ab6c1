"""The SMTP adapter against aiosmtpd, with the standard library reading what arrives."""

import asyncio
import email
import email.policy
import re
import ssl
import time
from contextlib import AsyncExitStack
from pathlib import Path
from unittest.mock import AsyncMock

import pytest
import trustme
from aiosmtpd.smtp import SMTP, AuthResult
from hypothesis import example, given
from hypothesis import strategies as st
from rich.pretty import pretty_repr

from pabal.domain import ids
from pabal.domain.messages import Attachment, Content, InvalidField, Message
from pabal.domain.outcomes import Outcome, Verdict
from pabal.providers.smtp import Smtp, SmtpSettings, session
from pabal.providers.smtp.mail import MailComposer
from pabal.providers.smtp.replies import SmtpStage, classify
from tests.support.services import free_port
from tests.support.waiting import until

# aiosmtpd warns about its own use of an attribute, and cannot tell that implicit TLS is TLS.
pytestmark = pytest.mark.filterwarnings(
    "ignore:Session.login_data is deprecated", "ignore:Requiring AUTH while not requiring TLS"
)

LONG = 30
SHORT = 0.05
HANG, DROP = "hang", "drop"
SENDER = "배달 가게 <no-reply@example.com>"
HELLO = Content(title="주문이 접수되었습니다", body="곧 출발합니다.")


def delivery(content=HELLO, to="kim@example.org", life=600, serial=1):
    message_id = ids.message_id(1_800_000_000_000, serial)
    message = Message(
        1, message_id, "shop", "email", "bulk", "email", to, content, time.time() + life
    )
    return message.delivery_to("email", to)


def parse(raw):
    return email.message_from_bytes(raw, policy=email.policy.strict)


class MailServer:
    """`script` holds, for each stage, what to do the next times in place of accepting."""

    def __init__(self, pipelines=False):
        self.pipelines = pipelines
        self.takes_data_for_nobody = False
        self.script = {"MAIL": [], "RCPT": [], "DATA": []}
        self.envelopes = []
        self.connections = []
        self.logins = []
        self.reached = []

    def sign_in(self, server, session, envelope, mechanism, given):
        self.logins.append(server.transport.get_extra_info("ssl_object") is not None)
        return AuthResult(success=tuple(given) == (b"shop", b"hunter2"), handled=False)

    def hang_up(self):
        for connection in self.connections:
            if connection.transport and not connection.transport.is_closing():
                connection.transport.abort()

    async def answer(self, stage, server):
        self.reached.append(stage)
        step = self.script[stage].pop(0) if self.script[stage] else "250 OK"
        if isinstance(step, asyncio.Event):
            await step.wait()
            return "250 OK"
        if step == DROP:
            server.transport.abort()
        if step in (HANG, DROP):
            await asyncio.Future()
        return step

    async def handle_EHLO(self, server, session, envelope, hostname, responses):
        session.host_name = hostname
        return [responses[0], *["250-PIPELINING"] * self.pipelines, *responses[1:]]

    async def handle_MAIL(self, server, session, envelope, address, options):
        reply = await self.answer("MAIL", server)
        envelope.mail_from = address if reply.startswith("2") else None
        return reply

    async def handle_RCPT(self, server, session, envelope, address, options):
        reply = await self.answer("RCPT", server)
        if reply.startswith("2") or self.takes_data_for_nobody:
            envelope.rcpt_tos.append(address)
        return reply

    async def handle_DATA(self, server, session, envelope):
        self.envelopes.append(envelope)
        return await self.answer("DATA", server)


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(params=["in_turn", "pipelined"])
def server(request):
    return MailServer(request.param == "pipelined")


@pytest.fixture
async def connect(server, authority, tmp_path):
    """Starts a server that `offers` some security, and returns a provider that points at it."""
    loop, errors = asyncio.get_running_loop(), []
    loop.set_exception_handler(lambda _, context: errors.append(context))
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def start(offers="starttls", certified="127.0.0.1", issuer=authority, **settings):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        issuer.issue_cert(certified).configure_cert(tls)

        def accept():
            options = {"tls_context": tls} if offers == "starttls" else {"auth_require_tls": False}
            server.connections.append(
                SMTP(
                    server,
                    hostname="mx",
                    auth_required=True,
                    authenticator=server.sign_in,
                    **options,
                )
            )
            return server.connections[-1]

        listener = await loop.create_server(
            accept, "127.0.0.1", ssl=tls if offers == "tls" else None
        )
        stack.callback(listener.close)
        stack.callback(server.hang_up)
        usual = {
            "host": "127.0.0.1",
            "port": listener.sockets[0].getsockname()[1],
            "security": offers,
            "username": "shop",
            "password": "hunter2",
            "sender": SENDER,
            "ca_file": tmp_path / "ca.pem",
        }
        provider = Smtp("mail", SmtpSettings(**usual | settings), None)
        stack.push_async_callback(provider.close)
        return provider

    async with AsyncExitStack() as stack:
        yield start
    assert not errors


@pytest.mark.parametrize("security", ["starttls", "tls", "none"])
async def test_a_mail_arrives_whole(connect, server, security):
    provider = await connect(security, reply_to='"Help, desk" <help@example.com>')
    body = ".\n첫 줄\n.\n..\n" + "긴 줄 " * 2000 + "\r\n.\r\nQUIT"
    content = Content(title="주문 🛵 " * 30 + "끝", body=body, html="<p>안녕</p>")
    outcome = await provider.send(delivery(content), LONG)

    (envelope,) = server.envelopes
    mail = parse(envelope.content)
    assert (envelope.mail_from, envelope.rcpt_tos) == ("no-reply@example.com", ["kim@example.org"])
    assert server.logins == [security != "none"]
    assert outcome == Outcome(Verdict.SENT, None, mail["Message-ID"].strip("<>"))
    assert (mail["From"], mail["To"], mail["Subject"]) == (SENDER, "kim@example.org", content.title)
    assert mail["Reply-To"].addresses[0].display_name == "Help, desk"
    assert abs(mail["Date"].datetime.timestamp() - time.time()) < LONG
    assert mail.get_content_type() == "multipart/alternative"
    text, html = mail.iter_parts()
    assert text.get_content().splitlines() == body.splitlines()
    assert (html.get_content_type(), html.get_content()) == ("text/html", content.html)


TEXTS = st.text(st.characters(codec="utf-8"), max_size=150) | st.lists(
    st.sampled_from(
        ["\r", "\n", ".", " ", "한", "😀", "Bcc: x", "=?utf-8?q?a?=", "--=_part", "a" * 70]
    )
).map("".join)


@given(TEXTS, TEXTS.filter(bool), st.sampled_from(["body", "html"]))
@example("Hi\r\nBcc: lee@example.org", "x", "body")
@example("=?utf-8?q?a?=", "x", "body")
def test_any_text_stays_text(title, text, field):
    content = Content(title=title[:900], **{field: text})
    raw = MailComposer(SENDER, None).write(delivery(content), 0)
    assert re.fullmatch(rb"((?!\.)[ -~]{0,78}\r\n)+", raw)
    mail = parse(raw)
    subject = re.sub("[\x00-\x1f\x7f\x85\u2028\u2029]+", " ", content.title).strip()
    assert mail.get("Subject", "") == subject
    assert len(mail.keys()) == 9 - mail.is_multipart() + bool(subject)
    part = mail.get_body()
    assert part.get_content_subtype() == {"body": "plain", "html": "html"}[field]
    assert part.get_content() == re.sub("\r\n|\r|\n", "\r\n", text)


def test_a_message_id_belongs_to_one_delivery():
    deliveries = [delivery(), delivery(life=5), delivery(serial=2), delivery(to="lee@example.org")]
    written = [MailComposer(SENDER, None).write(d, now) for now, d in enumerate(deliveries)]
    first, again, *others = (parse(raw)["Message-ID"] for raw in written)
    assert first == again
    assert len({first, *others}) == 3


@pytest.mark.parametrize(
    ("to", "content", "field"),
    [
        ("kim@example.org>\r\nRCPT TO:<lee", HELLO, "to"),
        ("kim@example.org\r\n", HELLO, "to"),
        ("kim@example.org", Content(title="No text"), "body"),
        ("kim@example.org", Content(title="a" * 999, body="x"), "title"),
        ("kim@example.org", Content(html="\ud83d"), "html"),
    ],
)
async def test_what_cannot_be_mailed_is_refused_and_never_sent(connect, server, to, content, field):
    provider = await connect()
    with pytest.raises(InvalidField) as refusal:
        provider.check("email", to, content)
    assert refusal.value.field == field
    assert (await provider.send(delivery(content, to), LONG)).verdict is Verdict.PERMANENT
    assert not server.connections


@pytest.mark.parametrize("security", ["starttls", "tls"])
@pytest.mark.parametrize("flaw", [{"certified": "mx.example.com"}, {"issuer": trustme.CA()}])
async def test_a_doubtful_certificate_is_given_no_password(connect, server, security, flaw):
    provider = await connect(security, **flaw)
    assert await provider.send(delivery(), LONG) == Outcome(Verdict.RETRY, "untrusted_certificate")
    assert not server.logins


async def test_a_server_without_starttls_is_given_nothing(connect, server):
    provider = await connect("none", security="starttls")
    assert await provider.send(delivery(), LONG) == Outcome(Verdict.ACCOUNT, "starttls_not_offered")
    assert not server.logins
    assert not server.reached


async def test_a_queue_does_not_try_a_wrong_password_again_and_again(connect, server):
    provider = await connect(password="wrong", connections=2)
    outcomes = await asyncio.gather(*(provider.send(delivery(), LONG) for _ in range(50)))
    assert set(outcomes) == {Outcome(Verdict.ACCOUNT, "auth_535_5.7.8")}
    assert len(server.connections) == 2
    await provider.send(delivery(), LONG)
    assert len(server.connections) == 3


async def test_a_missing_password_is_the_accounts_fault(connect):
    provider = await connect(username=None, password=None)
    assert await provider.send(delivery(), LONG) == Outcome(Verdict.ACCOUNT, "mail_530_5.7.0")


async def test_a_server_that_is_down_has_taken_nothing(connect):
    provider = await connect(port=free_port())
    assert await provider.send(delivery(), LONG) == Outcome(Verdict.RETRY, "connect_failed")


async def test_a_server_that_never_greets_has_taken_nothing(connect):
    provider = await connect("tls", security="starttls")
    assert await provider.send(delivery(), SHORT) == Outcome(Verdict.RETRY, "connect_timeout")


async def test_the_simulator_takes_our_mail(simulators):
    table = simulators.providers("mail")["mail"]
    del table["type"]
    provider = Smtp("mail", SmtpSettings(**table | {"ca_file": Path(table["ca_file"])}), None)
    outcome = await provider.send(delivery(), LONG)
    await provider.close()
    (mail,) = simulators.smtp.received
    assert outcome.verdict is Verdict.SENT
    assert (mail.content.subject, mail.content.text) == (HELLO.title, HELLO.body)


async def test_a_burst_shares_a_few_connections(connect, server):
    provider = await connect(connections=3)
    addresses = [f"kim{number}@example.org" for number in range(60)]
    outcomes = await asyncio.gather(*(provider.send(delivery(to=to), LONG) for to in addresses))
    assert {outcome.verdict for outcome in outcomes} == {Verdict.SENT}
    assert sorted(to for e in server.envelopes for to in e.rcpt_tos) == sorted(addresses)
    assert all(e.rcpt_tos == [parse(e.content)["To"]] for e in server.envelopes)
    assert len(server.connections) == len(server.logins) == 3


@pytest.mark.parametrize("ending", ["closed", DROP, "421 4.4.2 Idle for too long", "forgotten"])
async def test_an_idle_connection_that_ended_is_no_failed_attempt(
    connect, server, ending, monkeypatch
):
    provider = await connect()
    await provider.send(delivery(), LONG)
    if ending == "closed":
        server.hang_up()
    elif ending == "forgotten":
        monkeypatch.setattr(session, "monotonic", lambda: time.monotonic() + session.IDLE_LIMIT)
    else:
        server.script["MAIL"].append(ending)
    assert (await provider.send(delivery(), LONG)).verdict is Verdict.SENT
    assert len(server.envelopes) == len(server.connections) == 2


@pytest.mark.parametrize(
    ("stage", "step", "verdict", "code"),
    [
        ("RCPT", HANG, Verdict.RETRY, "rcpt_timeout"),
        ("DATA", HANG, Verdict.UNKNOWN, "timeout"),
        ("DATA", DROP, Verdict.UNKNOWN, "connection_lost"),
        ("RCPT", "<html>", Verdict.RETRY, "unreadable_answer"),
        ("DATA", "<html>", Verdict.UNKNOWN, "unreadable_answer"),
        ("DATA", "421 4.3.2 Shutting down", Verdict.RETRY, "message_421_4.3.2"),
    ],
)
async def test_a_fault_is_unknown_only_once_the_mail_has_left(
    connect, server, monkeypatch, stage, step, verdict, code
):
    provider = await connect(connections=1)
    await provider.send(delivery(), LONG)
    server.script[stage].append(step)
    sending = asyncio.create_task(provider.send(delivery(), LONG))
    if step == HANG:
        await until(lambda: not server.script[stage])
        monkeypatch.setattr(asyncio.get_running_loop(), "time", lambda: time.monotonic() + LONG)
    assert await sending == Outcome(verdict, code)
    assert len(server.envelopes) == 1 + (stage == "DATA")
    assert (await provider.send(delivery(), LONG)).verdict is Verdict.SENT
    assert len(server.connections) == 2


async def test_a_new_connection_that_breaks_is_not_tried_again(connect, server):
    provider = await connect()
    server.script["RCPT"].append(DROP)
    assert await provider.send(delivery(), LONG) == Outcome(Verdict.RETRY, "disconnected")
    assert len(server.connections) == 1


async def test_a_refusal_leaves_the_connection_clean_for_the_next_mail(connect, server):
    provider = await connect()
    server.script["RCPT"].append("550 5.1.1 <lee@example.org>: User unknown")
    outcome = await provider.send(delivery(to="lee@example.org"), LONG)
    assert outcome == Outcome(Verdict.DEAD, "rcpt_550_5.1.1")
    await provider.send(delivery(), LONG)
    assert [envelope.rcpt_tos for envelope in server.envelopes] == [["kim@example.org"]]
    assert len(server.connections) == 1


async def test_a_policy_refusal_is_the_accounts_fault_until_a_mail_has_passed(connect, server):
    provider = await connect()
    server.script["RCPT"] += ["554 5.7.1 Denied", "250 OK", "554 5.7.1 Denied"]
    verdicts = [(await provider.send(delivery(), LONG)).verdict for _ in range(3)]
    assert verdicts == [Verdict.ACCOUNT, Verdict.SENT, Verdict.ELSEWHERE]


async def test_a_mail_that_expires_on_the_way_does_not_leave(connect, server, monkeypatch):
    provider = await connect()
    assert (await provider.send(delivery(life=-1), LONG)).code == "expired_before_sending"
    assert not server.connections
    monkeypatch.setattr(session, "time", lambda: time.time() + 600)
    assert (await provider.send(delivery(life=600), LONG)).code == "expired_before_sending"
    assert server.reached == ["MAIL", "RCPT"]


async def test_a_cancelled_mail_does_not_leave_and_frees_its_turn(connect, server):
    provider = await connect(connections=1)
    server.script["RCPT"].append(HANG)
    sending = asyncio.create_task(provider.send(delivery(to="lee@example.org"), LONG))
    await until(lambda: "RCPT" in server.reached)
    assert await provider.send(delivery(), SHORT) == Outcome(Verdict.RETRY, "queue_timeout")
    sending.cancel()
    await provider.send(delivery(), LONG)
    assert sending.cancelled()
    assert [envelope.rcpt_tos for envelope in server.envelopes] == [["kim@example.org"]]


async def test_closing_lets_a_mail_finish_and_leaves_no_connection(connect, server):
    provider, gate = await connect(), asyncio.Event()
    server.script["DATA"].append(gate)
    sending = asyncio.create_task(provider.send(delivery(), LONG))
    await until(lambda: server.envelopes)
    await provider.send(delivery(), LONG)
    await provider.close()
    gate.set()
    assert (await sending).verdict is Verdict.SENT
    assert await provider.send(delivery(), LONG) == Outcome(Verdict.RETRY, "closed")
    await until(lambda: not any(connection.transport for connection in server.connections))


@pytest.mark.parametrize(
    ("stage", "reply", "meaning"),
    [
        ("connect", "421 Too many connections", "retry"),
        ("connect", "554 No service here", "account"),
        ("tls", "454 4.7.0 TLS not available", "retry"),
        ("auth", "454 4.7.0 Try later", "retry"),
        ("auth", "534 5.7.14 Sign in with a browser", "account"),
        ("mail", "553 Not your address", "account"),
        ("mail", "451 4.3.0 Local error", "retry"),
        ("mail", "421 4.7.28 Slow down", "throttle"),
        ("rcpt", "550 5.1.10 Null MX", "dead"),
        ("rcpt", "550 #5.1.1 No such user", "dead"),
        ("rcpt", "550 No such user", "dead doubtful"),
        ("rcpt", "550 5.1.8 Bad sender", "account"),
        ("rcpt", "530 5.7.0 Sign in first", "account"),
        ("rcpt", "552 5.2.2 Full", "retry recipient_only"),
        ("rcpt", "552 Full", "retry recipient_only"),
        ("rcpt", "452 4.2.2 Full", "retry recipient_only"),
        ("rcpt", "450 4.7.1 Greylisted", "retry recipient_only"),
        ("rcpt", "451 Greylisted", "retry recipient_only"),
        ("rcpt", "450 4.1.2 Domain not found", "retry recipient_only"),
        ("rcpt", "450 5.1.1 Codes disagree", "retry recipient_only"),
        ("rcpt", "452 4.3.1 Disk full", "retry"),
        ("rcpt", "421 4.2.1 Closing", "retry"),
        ("rcpt", "501 Syntax", "permanent"),
        ("data", "451 4.3.0 Local error", "retry"),
        ("message", "451 4.7.1 Greylisted", "retry recipient_only"),
        ("message", "552 5.2.2 Full", "retry recipient_only"),
        ("message", "552 5.3.4 Too large", "elsewhere"),
        ("message", "552 5.7.0 Unsafe content", "permanent"),
        ("message", "554 5.7.1 Spam", "permanent"),
        ("message", "554 Message rejected: Email address is not verified. The…", "account"),
        ("message", "554 Access denied: User ARN is not authorized", "account"),
        ("message", "554 Transaction failed: Illegal address", "permanent"),
        ("message", "454 Throttling failure: Maximum sending rate exceeded.", "throttle"),
        ("mail", "454 Throttling failure: Daily message quota exceeded", "throttle"),
        ("auth", "454 Temporary authentication failure", "retry"),
        ("message", "550 5.7.26 DMARC", "account"),
        ("message", "550 5.4.5 Daily quota", "account"),
        ("message", "550 5.1.1.2 is our address", "permanent"),
    ],
)
def test_replies_are_classified_by_stage_and_code(stage, reply, meaning):
    outcome = classify(SmtpStage(stage), int(reply[:3]), reply[4:], has_accepted_mail=True)
    flags = [flag for flag in ("doubtful", "recipient_only") if getattr(outcome, flag)]
    assert " ".join([outcome.verdict, *flags]) == meaning


@given(
    st.sampled_from(SmtpStage),
    st.integers(-1, 999),
    st.from_regex(r"\A[245]\.\d\.\d.*") | st.text(),
)
def test_a_code_never_holds_the_servers_words(stage, code, text):
    outcome = classify(stage, code, text, has_accepted_mail=False)
    assert re.fullmatch(r"unreadable_answer|[a-z]+_[0-9]{3}(_[0-9.]{5,9})?", outcome.code)
    assert outcome.verdict is not Verdict.SENT


SETTINGS = {"host": "smtp.example.com", "sender": SENDER, "username": "u", "password": "hunter2"}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"security": "none"}, "in the clear"),
        ({"security": "none", "host": "2001:db8::1"}, "in the clear"),
        ({"security": "ssl"}, "security must be"),
        ({"port": 465}, 'security = "tls"'),
        ({"username": None}, "go together"),
        ({"host": "smtp://u:hunter2@example.com"}, "host must be"),
        ({"host": "smtp.example.com:587"}, "host must be"),
        ({"sender": "Shop"}, "sender: .* one @"),
        ({"sender": "Shop\r\nBcc: x <a@example.com>"}, "sender: the name"),
        ({"reply_to": "a@example.com, b@example.com"}, "reply_to"),
    ],
)
def test_bad_settings_are_refused_with_the_cause(change, cause):
    with pytest.raises(ValueError, match=cause) as refusal:
        SmtpSettings(**SETTINGS | change)
    assert "hunter2" not in str(refusal.value)


def test_a_relay_without_credentials_may_be_plain():
    assert SmtpSettings(host="relay", security="none", sender=SENDER).channels() == ("email",)


def test_settings_never_show_the_password():
    settings = SmtpSettings(**SETTINGS)
    assert "hunter2" not in f"{settings} {settings!r} {pretty_repr(settings)}"


async def test_a_server_that_awaits_data_after_refusing_the_recipient_gets_none(connect, server):
    provider = await connect()
    server.takes_data_for_nobody, server.script["RCPT"] = True, ["550 5.1.1 No such user"]
    assert (await provider.send(delivery(), LONG)).code == "rcpt_550_5.1.1"
    assert (await provider.send(delivery(to="lee@example.org"), LONG)).verdict is Verdict.SENT
    assert [envelope.rcpt_tos for envelope in server.envelopes] == [["lee@example.org"]]


async def test_no_mail_leaves_without_its_attachment_and_a_file_is_read_once(connect, server):
    provider, reads = await connect(), [ConnectionError(), FileNotFoundError(), b"%PDF"]
    provider.read_attachment = AsyncMock(side_effect=reads)
    content = Content(body="Hi", attachments=(Attachment("1", "a.pdf", "application/pdf"),))
    verdicts = [(await provider.send(delivery(content), LONG)).verdict for _ in range(4)]
    assert verdicts == [Verdict.RETRY, Verdict.PERMANENT, Verdict.SENT, Verdict.SENT]
    files = [next(parse(each.content).iter_attachments()) for each in server.envelopes]
    assert [file.get_content() for file in files] == [b"%PDF"] * 2
