"""`make cluster`: Pabal on local Kafka, Redis, PostgreSQL and the simulators, until Ctrl-C."""

import asyncio
import tempfile
from pathlib import Path

from pabal.server.process import stop_on_signals
from pabal.simulator import Simulators
from tests.support.services import kafka_server, postgres_server, redis_server
from tests.support.site import cluster_toml, fcm_token, open_site, push


async def serve(folder, toml):
    stop = stop_on_signals()
    providers = {name: {} for name in Simulators.ALL}
    async with open_site(folder, toml, providers=providers) as site:
        message = await site.fate(push({"fcm": fcm_token()}))
        key = site.http.headers["Authorization"].removeprefix("Bearer ")
        print(f"A first push was {message['status']}. The console is at {site.url}/console")
        print(f"Settings: {site.config}\nLog: {site.log_file}")
        print(f"export PABAL_URL={site.url} PABAL_KEY={key}")
        print("Ctrl-C stops it all and deletes its data.", flush=True)
        await stop.wait()
        await site.stop()
        site.log_file.write_text("")


if __name__ == "__main__":
    print("Starting Kafka, Redis and PostgreSQL", flush=True)
    with (
        kafka_server() as kafka,
        redis_server() as redis,
        postgres_server() as postgres,
        postgres.database() as database,
        tempfile.TemporaryDirectory(prefix="pabal-cluster-") as folder,
    ):
        asyncio.run(serve(Path(folder), cluster_toml(kafka.address, redis.url, database, 3)))
