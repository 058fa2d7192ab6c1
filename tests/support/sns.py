"""A stand-in for Amazon SNS on loopback: it signs posts, and serves its certificate."""

import json
import threading
import uuid
from base64 import b64encode
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

TOPIC = "arn:aws:sns:ap-northeast-2:123456789012:bounces"
CERTIFICATE_PATH = "/SimpleNotificationService-0123456789abcdef.pem"
_SIGNED = {
    "Notification": "Message MessageId Subject Timestamp TopicArn Type",
    "SubscriptionConfirmation": "Message MessageId SubscribeURL Timestamp Token TopicArn Type",
}


class Sns(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.fetched = []
        self.key = rsa.generate_private_key(65537, 2048)
        name, now = x509.Name.from_rfc4514_string("CN=sns"), datetime.now(UTC)
        builder = x509.CertificateBuilder(name, name, self.key.public_key(), 1)
        builder = builder.not_valid_before(now).not_valid_after(now + timedelta(days=1))
        certificate = builder.sign(self.key, hashes.SHA256())
        self.certificate = certificate.public_bytes(serialization.Encoding.PEM)

    def post(self, message, **fields):
        """Return the signed body of a post."""
        body = {
            "Type": "Notification",
            "MessageId": str(uuid.uuid4()),
            "TopicArn": TOPIC,
            "Message": message if isinstance(message, str) else json.dumps(message),
            "Timestamp": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S}.000Z",
            "SignatureVersion": "1",
            "SigningCertURL": self.url + CERTIFICATE_PATH,
            **fields,
        }
        names = [name for name in _SIGNED[body["Type"]].split() if name in body]
        text = "".join(name + "\n" + body[name] + "\n" for name in names)
        algorithm = {"1": hashes.SHA1, "2": hashes.SHA256}[body["SignatureVersion"]]()
        signature = self.key.sign(text.encode(), padding.PKCS1v15(), algorithm)
        return body | {"Signature": b64encode(signature).decode()}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.fetched.append(self.path)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.certificate if self.path == CERTIFICATE_PATH else b"<Ok/>")

    def log_message(self, *_):
        pass


@contextmanager
def sns_server():
    with Sns() as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def ses_bounce(address, message_id=None, kind="Permanent", sub_type="General", **recipient):
    bounce = {"bounceType": kind, "bounceSubType": sub_type}
    bounce["bouncedRecipients"] = [{"emailAddress": address, **recipient}]
    return {"notificationType": "Bounce", "bounce": bounce, "mail": _mail(message_id)}


def ses_complaint(address, message_id=None, kind="abuse"):
    complaint = {"complainedRecipients": [{"emailAddress": address}], "complaintFeedbackType": kind}
    return {"eventType": "Complaint", "complaint": complaint, "mail": _mail(message_id)}


def _mail(message_id):
    headers = [{"name": "X-Pabal-Message-Id", "value": message_id}] if message_id else []
    return {"messageId": "0100018c-ses-own-id-000000", "headers": headers}
