"""Checks an installation. It creates no file, topic or table, and sends only when asked to."""

import asyncio
import time
from datetime import UTC, datetime
from itertools import chain

from pabal.operations.checks.credentials import check_credentials
from pabal.operations.checks.database import check_postgres
from pabal.operations.checks.embedded import check_embedded
from pabal.operations.checks.kafka import check_kafka
from pabal.operations.checks.receivers import check_receivers
from pabal.operations.checks.redis import check_redis
from pabal.operations.checks.request_topics import check_request_topics
from pabal.operations.findings import Finding
from pabal.operations.trial.messages import TrialRequest, plan_trial
from pabal.operations.trial.receivers import try_receivers
from pabal.operations.trial.vendors import try_vendors
from pabal.settings import Settings


async def examine(settings: Settings) -> list[Finding]:
    """Run all checks concurrently. Each gives up within seconds on what does not answer."""
    if settings.redis and settings.database:
        checks = [
            asyncio.to_thread(check_kafka, settings),
            check_redis(settings.redis.url),
            check_postgres(settings.database.url),
        ]
    else:
        checks = [check_embedded(settings)]
    findings = list(chain(*await asyncio.gather(*checks, check_credentials(settings))))
    passed = {finding.check for finding in findings if finding.level == "ok"}
    if passed >= {"kafka.connection", "redis.connection", "database.schema"}:
        findings += await check_request_topics(settings)
    return findings + check_receivers(settings, datetime.now(UTC).date())


async def examine_and_send(settings: Settings, request: TrialRequest) -> list[Finding]:
    """Run all checks, and then the trial, whatever they found: it needs no back end.

    Raises `InvalidField` for a mistake in the request, before anything is sent.
    """
    messages = plan_trial(settings, request, time.time()) if request.recipients else []
    findings = await examine(settings)
    trials = [try_vendors(settings, messages, request.wait)]
    if request.alerts:
        trials.append(try_receivers(settings, request.wait))
    return findings + list(chain(*await asyncio.gather(*trials)))
