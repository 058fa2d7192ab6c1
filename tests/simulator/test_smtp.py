"""The mail server, through the standard library's client."""

import asyncio
import smtplib
import ssl
from contextlib import closing
from email.message import EmailMessage

import pytest

from pabal.simulator import Fate, faults
from tests.support.waiting import until


@pytest.fixture
def converse(senders):
    settings = senders.settings["mail"]

    def converse(talk, tls=senders.tls, login=True):
        with closing(smtplib.SMTP(settings["host"], settings["port"], "localhost", 60)) as client:
            if tls:
                client.starttls(context=tls)
            if login:
                client.login(settings["username"], settings["password"])
            client.ehlo()
            return talk(client)

    return lambda talk, **options: asyncio.to_thread(converse, talk, **options)


def send(client, to="a@example.com", sender="파발 <pabal@example.com>"):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = sender, to, "주문"
    message.set_content("안녕 [n=1]\n.\n")
    message.add_alternative("<p>안녕", subtype="html")
    return client.send_message(message)


async def test_mail_is_decoded_and_recorded_for_each_recipient(simulators, converse):
    smtp = simulators.smtp
    smtp.inject(faults.Refuse("452 4.2.2", tokens={"full@example.com"}))
    smtp.inject(faults.DeadTokens({"gone@example.com"}))
    everyone = "full@example.com, gone@example.com, b@example.com, c@example.com"
    _, refused = await converse(lambda client: (send(client), send(client, everyone)))
    assert [status for status, _ in refused.values()] == [452, 550]
    await until(lambda: smtp.counts.delivered == 3)
    assert [(one.token[0], one.status, one.connection) for one in smtp.received] == [
        ("a", 250, 1),
        ("f", 452, 1),
        ("g", 550, 1),
        ("b", 250, 1),
        ("c", 250, 1),
    ]
    content = smtp.received[0].content
    assert (content.subject, content.text, content.html) == ("주문", "안녕 [n=1]\n.\n", "<p>안녕\n")


async def test_starttls_the_password_and_the_sender_are_demanded(simulators, converse):
    with pytest.raises(smtplib.SMTPSenderRefused, match="STARTTLS"):
        await converse(send, tls=None, login=False)
    with pytest.raises(smtplib.SMTPSenderRefused, match="Authentication"):
        await converse(send, login=False)
    with pytest.raises(smtplib.SMTPAuthenticationError):
        await converse(lambda client: client.login("pabal", "other"), login=False)
    with pytest.raises(smtplib.SMTPSenderRefused, match="553"):
        await converse(lambda client: send(client, sender="other@example.com"))
    with pytest.raises(ssl.SSLCertVerificationError):
        await converse(send, tls=ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
    assert simulators.smtp.received == []
    await until(lambda: simulators.smtp.open_connections == 0)


@pytest.mark.parametrize(
    ("fault", "error", "fate"),
    [
        (faults.Throttle(), "451", Fate.ANSWERED),
        (faults.Answer(554, "5.6.0"), "554.*5.6.0", Fate.ANSWERED),
        (faults.DropAfterReading(), "closed", Fate.DROPPED),
        (faults.GoAwayAfterReading(), "421", Fate.UNPROCESSED),
    ],
)
async def test_a_fault_strikes_the_reply_to_the_message(simulators, converse, fault, error, fate):
    simulators.smtp.inject(fault)
    with pytest.raises(smtplib.SMTPException, match=error):
        await converse(send)
    (only,) = simulators.smtp.received
    assert (only.fate, only.accepted, only.content.taken) == (fate, False, False)


async def test_a_hung_message_is_never_answered(simulators, converse):
    simulators.smtp.inject(faults.Hang())
    sending = asyncio.create_task(converse(send))
    (only,) = await until(lambda: simulators.smtp.received)
    simulators.smtp.inject(faults.DropConnections())
    with pytest.raises(smtplib.SMTPServerDisconnected):
        await sending
    assert only.fate is Fate.HUNG
