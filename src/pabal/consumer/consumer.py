"""`ParallelConsumer`, the public class that checks the options and runs the parts."""

import asyncio
import signal
import threading
import time
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from time import monotonic
from typing import Any

from pabal.consumer.calls import check_functions, is_async
from pabal.consumer.controller import Controller
from pabal.consumer.options import (
    Batch,
    Brake,
    Buffer,
    ConsumerOptions,
    Fairness,
    Ordering,
    Retry,
    require_count,
)
from pabal.consumer.poller import Poller
from pabal.consumer.record import Record, Value
from pabal.consumer.snapshot import Snapshot, describe
from pabal.consumer.subscription import ByTopic, Subscription, discover_topics
from pabal.consumer.throttled_log import ThrottledLogger
from pabal.log import Group
from pabal.log.interface import ConsumerHealth
from pabal.log.kafka import KafkaGroup, KafkaLog
from pabal.log.kafka.properties import ANY_RECORD_SIZE

_DEFAULT_BRAKE = Brake()


class ParallelConsumer:
    """Runs a handler on many records at once, and commits only what is finished.

    Every record is handled at least once. After a crash, those that were running or had finished
    within the last second run again. After a graceful stop or rebalance, only those that outlasted
    `drain_time` do. A stuck or hot key does not hold up other keys: its waiting records are left in
    the log and read again when it can take them. Only when more than 128 keys of a partition are
    stuck can its newer records have to wait.

    Args:
        source: librdkafka properties with a `group.id`, or a log's `group(name)`.
        topics: The topics to read. One that starts with `^` is a regular expression, which also
            finds topics that are created later, and never the dead-letter topic. `handler`,
            `decode`, `key` and `topic_concurrency` may each be a mapping by name or pattern.
        handler: Takes a `Record`, or a list of them with `batch`. It may return `Produce` values,
            which are acknowledged before the record counts as done, and may raise `RetryAfter`,
            `Reject` or `BatchFailure`. A plain function runs on threads. Every attempt starts with
            the context variables that `run` was called with.
        ordering: "key" runs the records of one key and partition one after another; a record with
            no key is unordered. "partition" and "unordered" are what they say.
        concurrency: Attempts at once; a batch is one. 100 by default, 16 for a plain function, and
            two for each of `processes`.
        topic_concurrency: A further cap for each topic, or such caps by topic.
        processes: Runs plain functions in so many worker processes, in place of threads. The
            handler must be importable, and decoded values picklable.
        time_limit: Seconds after which an attempt is cancelled and counts as failed. A thread
            cannot be cancelled: it is reported, keeps its key and its slot until it returns, and
            its own outcome stands. A worker process is killed and replaced.
        retry: By default a failing record is retried for ever.
        dead_letters: The topic for records that are rejected, undecodable or out of attempts.
            `run` raises ValueError if it does not exist.
            Without one such a record is parked, never skipped: it holds back its key and the
            commit, is logged, and runs again when the partition is next assigned. An undecodable
            one is first retried like any failure.
        dead_letter_stubs: If the log refuses a dead letter, as for its size, write one that says
            only where the record is and why it died. By default such a record is parked.
        brake: Stops the consumer when most records go to the dead letters. None switches it off.
        batch: See `Batch`.
        decode: Makes `record.value` from the bytes, on the event loop. A confluent_kafka
            `Deserializer`, such as Schema Registry's, also gets its context.
        key: Gives the decoded record's ordering key, in place of its Kafka key; None for
            unordered. Order holds within a partition. It must always give a record the same
            answer. A record that has no key because this or `decode` raises is given up at once,
            except a tombstone, which is ordered among the records that have its Kafka key.
        rate: The most records started a second, retries included.
        key_rate: The most records started a second for each ordering key, retries included.
            Waiting for it uses no attempt and no slot.
        fairness: See `Fairness`.
        buffer: See `Buffer`.
        drain_time: Seconds that running handlers get at a revoke or a stop, before they are
            cancelled. At a revoke it is at most half of `max.poll.interval.ms`, and meanwhile the
            partitions that stay work from their buffers: the Kafka client fetches nothing.
        stuck_after: With no time limit, an attempt is logged after so many seconds.
    """

    def __init__(
        self,
        source: Mapping[str, Any] | Group,
        topics: Sequence[str],
        handler: Callable[[Record[Value]], object]
        | Callable[[list[Record[Value]]], object]
        | Mapping[str, Callable[[Any], object]],
        *,
        ordering: Ordering = "key",
        concurrency: int | None = None,
        topic_concurrency: int | Mapping[str, int] | None = None,
        processes: int | None = None,
        time_limit: float | None = None,
        retry: Retry | None = None,
        dead_letters: str | None = None,
        dead_letter_stubs: bool = False,
        brake: Brake | None = _DEFAULT_BRAKE,
        batch: Batch | None = None,
        decode: Callable[[bytes], Value] | Mapping[str, Callable[[bytes], Any]] | None = None,
        key: Callable[[Record[Value]], Hashable]
        | Mapping[str, Callable[[Any], Hashable]]
        | None = None,
        rate: float | None = None,
        key_rate: float | None = None,
        fairness: Fairness | None = None,
        buffer: Buffer | None = None,
        drain_time: float = 10.0,
        stuck_after: float = 30.0,
    ) -> None:
        self._subscription = subscription = Subscription(topics, dead_letters)
        handlers: ByTopic[Any] = subscription.by_topic("handler", handler, required=True)
        default_concurrency = 100 if all(map(is_async, handlers.values)) else 16
        if isinstance(processes, int):
            default_concurrency = 2 * processes  # one waits, or has its output acknowledged
        self._options = ConsumerOptions(
            handler=handlers,
            ordering=ordering,
            concurrency=default_concurrency if concurrency is None else concurrency,
            topic_concurrency=subscription.by_topic("topic_concurrency", topic_concurrency),
            processes=processes,
            time_limit=time_limit,
            retry=Retry() if retry is None else retry,
            dead_letters=dead_letters,
            dead_letter_stubs=dead_letter_stubs,
            brake=brake,
            batch=batch,
            decode=subscription.by_topic("decode", decode),
            key=None if key is None else subscription.by_topic("key", key),
            rate=rate,
            key_rate=key_rate,
            fairness=fairness,
            buffer=Buffer() if buffer is None else buffer,
            drain_time=drain_time,
            stuck_after=stuck_after,
        )
        check_functions(self._options)
        self._owns_log = isinstance(source, Mapping)
        self._group = _kafka_group(source) if isinstance(source, Mapping) else source
        self._created_at = time.time()
        self._running = False
        self._engine: tuple[Controller, Poller] | None = None

    async def run(self) -> None:
        """Consume until `stop` or cancellation; either drains and commits. A consumer runs once.

        Cancelling again cuts the drain short. If a part of the consumer fails, the brake trips
        or a handler raises `SystemExit` or `LogBroken`, it stops in the same way and raises that.
        """
        if self._engine is not None:
            raise RuntimeError("this consumer has already run; make a new one")
        controller = Controller(self._options, self._group)
        topics = self._subscription.names
        poller = Poller(self._options, self._group, topics, controller, self._revoke_time())
        controller.on_publish = poller.wake
        self._engine = controller, poller
        async with AsyncExitStack() as shutdown:
            if self._owns_log:
                shutdown.push_async_callback(self._group.log.close)
            shutdown.push_async_callback(controller.close)
            if not self._options.stopped:
                await self._consume(controller, poller)
        if controller.failure is not None:
            raise controller.failure

    def run_sync(self) -> None:
        """Run on a new event loop until SIGINT or SIGTERM. A second signal cuts the drain short."""
        import uvloop

        with suppress(asyncio.CancelledError):
            uvloop.run(self._run_until_signal())

    def stop(self) -> None:
        """Ask `run` to drain, commit and return. From any thread, and also before `run`."""
        self._options.stopped = True
        self._post(lambda controller: controller.stop())

    def pause(self) -> None:
        """Start no more records until `resume`. The partitions stay ours. From any thread."""
        self._options.paused = True

    def resume(self) -> None:
        """Undo `pause`. From any thread."""
        self._options.paused = False
        self._post(lambda controller: controller.workers.dispatch_soon())

    def set_concurrency(self, concurrency: int) -> None:
        """Change how many attempts run at once, from any thread. Lowering it cancels nothing."""
        require_count("concurrency", concurrency)
        self._options.concurrency = concurrency
        self._post(lambda controller: controller.workers.dispatch_soon())

    def health(self) -> ConsumerHealth:
        """Return whether it is connected, in its group and fetching; if not, since when and why.

        It does no I/O, and may be called from any thread. The result is true when all is well.
        """
        if self._engine is None:
            return ConsumerHealth.failing("it has not been started", self._created_at)
        controller, poller = self._engine
        if (since := controller.stopped_at) is not None:
            cause = "" if controller.failure is None else f": {controller.failure!r}"
            return ConsumerHealth.failing(f"it has stopped{cause}", since)
        if self._options.stopped:
            return ConsumerHealth.failing("it has stopped", time.time())
        return poller.health()

    def snapshot(self) -> Snapshot:
        """Return the current state, from any thread. Its cost grows with what is buffered."""
        options = self._options
        state = self._group.name, self._running, options.paused, options.concurrency
        if self._engine is None:
            return Snapshot(*state)
        controller, poller = self._engine
        works = sorted(controller.scheduler.works.copy().items())
        return Snapshot(
            *state,
            completed=controller.scheduler.done,
            failures=controller.outcomes.failures,
            dead_letters=controller.outcomes.dead_letters,
            unreadable_maps=poller.unreadable_maps,
            removed=controller.removed,
            healthy=self.health().ok,
            partitions=tuple(describe(work, monotonic()) for _, work in works),
        )

    async def _consume(self, controller: Controller, poller: Poller) -> None:
        poller.start()
        self._running = True
        discovery = asyncio.create_task(self._discover_topics(controller, poller))
        try:
            await controller.stopping.wait()
        finally:
            discovery.cancel()
            self._running = False
            controller.stop()
            try:
                works = list(controller.scheduler.works.values())
                await controller.drain(works, self._options.drain_time)
            finally:
                poller.finish()
                await poller.wait_ended()

    async def _discover_topics(self, controller: Controller, poller: Poller) -> None:
        if self._subscription.patterns:
            logger = ThrottledLogger(self._group.name)
            try:
                await discover_topics(self._subscription, self._group.log, poller.subscribe, logger)
            except Exception as error:
                controller.fail(error)

    async def _run_until_signal(self) -> None:
        loop = asyncio.get_running_loop()
        run = loop.create_task(self.run())
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
        before = {number: signal.getsignal(number) for number in numbers}
        for number in numbers:
            loop.add_signal_handler(number, run.cancel)
        try:
            await run
        finally:
            for number, handler in before.items():
                loop.remove_signal_handler(number)
                signal.signal(number, handler or signal.SIG_DFL)

    def _revoke_time(self) -> float:
        if isinstance(self._group, KafkaGroup):
            return min(self._options.drain_time, self._group.rebalance_timeout / 2)
        return self._options.drain_time

    def _post(self, action: Callable[[Controller], None]) -> None:
        if self._engine is not None:
            controller = self._engine[0]
            with suppress(RuntimeError):  # its loop has closed
                controller.post(action, controller)


def _kafka_group(properties: Mapping[str, Any]) -> Group:
    # A record that could be read must also fit in a dead letter.
    log = KafkaLog(properties, producer_defaults=ANY_RECORD_SIZE)
    if not (name := properties.get("group.id")):
        raise ValueError("the Kafka property group.id is missing")
    return log.group(name)
