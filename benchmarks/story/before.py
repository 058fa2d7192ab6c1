"""The sender of the story: a plain consumer for each partition, which sends one record at a time.

python -m benchmarks.story.before PROPERTIES_JSON TOPIC CONSUMERS PROVIDER_JSON
"""

import json
import sys
import threading
from contextlib import suppress

import pycurl
from confluent_kafka import Consumer, KafkaException
from google.auth.transport.requests import Request
from google.oauth2.service_account import Credentials
from requests import Session

from benchmarks import peers

SCOPE = "https://www.googleapis.com/auth/firebase.messaging"


def sign_in(provider):
    credentials = Credentials.from_service_account_file(
        provider["credentials_file"], scopes=[SCOPE]
    )
    with Session() as session:
        session.verify, session.trust_env = provider["ca_file"], False
        credentials.refresh(Request(session))
    return credentials


def connect(provider, credentials):
    """With no time limit, since the story's did not work."""
    line = pycurl.Curl()
    line.setopt(pycurl.URL, f"{provider['url']}/v1/projects/{credentials.project_id}/messages:send")
    line.setopt(pycurl.CAINFO, provider["ca_file"])
    headers = [f"authorization: Bearer {credentials.token}", "content-type: application/json"]
    line.setopt(pycurl.HTTPHEADER, headers)
    return line


def send(line, token):
    notification = {"title": peers.TITLE, "body": peers.BODY}
    message = {"token": token, "notification": notification, "data": peers.DATA}
    line.setopt(pycurl.POSTFIELDS, json.dumps({"message": message}))
    line.perform_rb()


def consume(properties, topic, line):
    at_least_once = {"auto.offset.reset": "earliest", "enable.auto.offset.store": False}
    consumer = Consumer(properties | at_least_once)
    consumer.subscribe([topic])
    while True:
        record = consumer.poll(1)
        if record and not record.error():
            send(line, record.value().decode())
            with suppress(KafkaException):  # The partition was taken away meanwhile.
                consumer.store_offsets(record)


def main():
    properties, topic, consumers, provider = sys.argv[1:]
    properties, provider = json.loads(properties), json.loads(provider)
    credentials = sign_in(provider)
    for _ in range(int(consumers)):
        line = connect(provider, credentials)
        threading.Thread(target=consume, args=(properties, topic, line)).start()


if __name__ == "__main__":
    main()
