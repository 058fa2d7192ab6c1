from tests.support.waiting import until_sync


class Member:
    """A reader with its listener, which keeps whatever it is given. Its methods block."""

    def __init__(self, group, *topics):
        self.checkpoints = {}
        self.messages = {topic: [] for topic in topics}
        self.positions = {}
        self.results = []
        self.reader = group.open(topics, self)

    def __enter__(self):
        self.poll_until(lambda: len(self.checkpoints) == len(self.messages))
        return self

    def __exit__(self, *_):
        self.reader.close()

    def assigned(self, checkpoints):
        self.checkpoints.update(checkpoints)

    def revoked(self, partitions):
        pass

    def lost(self, partitions):
        pass

    def committed(self, result):
        self.results.append(result)

    def poll(self, timeout=0.05, limit=10_000):
        for partition, messages, position in self.reader.poll(timeout, limit):
            assert partition in self.checkpoints
            self.messages[partition.topic] += messages
            self.positions[partition.topic] = position

    def poll_until(self, condition, limit=10_000):
        until_sync(lambda: self.poll(limit=limit) or condition())

    def read(self, topic, count):
        """The topic's messages so far, once there are at least `count`."""
        self.poll_until(lambda: len(self.messages[topic]) >= count)
        return self.messages[topic]


def values(messages):
    return [message.value() for message in messages]


def offsets(messages):
    return [message.offset() for message in messages]
