"""Checks an installation. It only reads: it creates no file, topic or table, and sends nothing."""

import asyncio
from itertools import chain

from pabal.operations.checks.credentials import check_credentials
from pabal.operations.checks.database import check_postgres
from pabal.operations.checks.embedded import check_embedded
from pabal.operations.checks.kafka import check_kafka
from pabal.operations.checks.redis import check_redis
from pabal.operations.findings import Finding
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
    return list(chain(*await asyncio.gather(*checks, check_credentials(settings))))
