"""Backing up and restoring as an operator does."""

import shutil
import signal
from datetime import UTC, datetime, timedelta

import psycopg

from tests.consent.test_ads import DAY, ending, person, recorded
from tests.support.site import cluster_toml, fcm_token, open_site, push

SETTINGS = f'[ads]\nsender_name = "가게"\nsender_phone = "1588-1234"\ntime_zone = "{DAY}"\n'


async def succeeds(site, *arguments):
    done = await site.pabal(*arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


async def get(site, path):
    return (await site.http.get(f"/v1/{path}")).json()


async def test_after_a_restore_withdrawals_and_changes_of_owner_since_the_backup_hold(tmp_path):
    async with open_site(tmp_path, SETTINGS) as site:
        (loyal, _), (leaver, token), (erased, _) = [await person(site) for _ in range(3)]
        theirs = (await site.fate(push(erased)))["id"]
        tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
        [scheduled] = await site.send(push(loyal, send_at=tomorrow))
        await site.timeline(scheduled, lambda message: message["status"] == "scheduled")
        await site.register("seller", fcm=(sold := fcm_token()))
        await succeeds(site, "backup", tmp_path / "monday")

        await site.register("buyer", fcm=sold)
        await site.http.put("/v1/consents", json={"to": leaver, "channel": "push", "ads": False})
        await site.http.delete(f"/v1/users/{erased['user']}")
        cursor = (await get(site, "consents/feed"))["next"]
        changes = await succeeds(site, "changes", "export", "--since", "2020-01-01T00:00:00Z")
        (tmp_path / "changes.jsonl").write_text(changes)
        assert "in use" in (await site.pabal("restore", tmp_path / "monday")).stderr
        await site.stop(signal.SIGKILL)

        shutil.rmtree(site.settings.data_dir)
        said = await succeeds(
            site, "restore", tmp_path / "monday", "--changes", tmp_path / "changes.jsonl"
        )
        await site.start()
        holds = (await get(site, "holds"))["items"]
        assert sorted(hold["lane"] for hold in holds if hold["id"] in said) == ["ad", "bulk"]
        [waiting] = await site.send(push(loyal, lane="ad"))
        await site.timeline(waiting, lambda message: message["reason"] == "held")
        for hold in holds:
            await site.http.post(f"/v1/holds/{hold['id']}/release")
        assert (await site.timeline(waiting))["status"] == "sent"
        assert await ending(site, push(leaver, lane="ad")) == ("suppressed", "consent_refused")
        assert (await site.fate(push({"user": "seller"})))["status"] != "sent"
        assert site.received(token) == site.received(sold) == []
        assert await recorded(site, **erased) == []
        assert (await site.http.get(f"/v1/messages/{theirs}")).status_code == 404
        assert (await get(site, f"messages/{scheduled}"))["status"] == "scheduled"
        feed = await get(site, f"consents/feed?cursor={cursor}")
        assert [(item["to"], item["ads"]) for item in feed["items"]] == [(leaver, False)]


async def test_a_clusters_restored_database_gets_the_holds_and_the_changes(
    tmp_path, kafka, redis_url, postgres_url
):
    server, _, name = postgres_url.rpartition("/")

    def as_administrator(*statements):
        with psycopg.connect(f"{server}/postgres", autocommit=True) as connection:
            for statement in statements:
                connection.execute(statement)

    async with open_site(tmp_path, SETTINGS + cluster_toml(kafka, redis_url, postgres_url)) as site:
        (first, _), (second, _) = [await person(site) for _ in range(2)]
        await site.stop()
        as_administrator(f"CREATE DATABASE {name}_monday TEMPLATE {name}")
        await site.start()
        for file, leaver in ("first", first), ("second", second):
            refusal = {"to": leaver, "channel": "push", "ads": False}
            await site.http.put("/v1/consents", json=refusal)
            changes = await succeeds(site, "changes", "export", "--since", "2020-01-01T00:00:00Z")
            (tmp_path / file).write_text(changes)
        await site.stop()

        as_administrator(
            f"DROP DATABASE {name} WITH (FORCE)", f"ALTER DATABASE {name}_monday RENAME TO {name}"
        )
        await succeeds(site, "restore", "--changes", tmp_path / "first")
        await site.start()
        holds = (await get(site, "holds"))["items"]
        assert sorted(hold["lane"] for hold in holds) == ["ad", "bulk"]
        for hold in holds:
            await site.http.post(f"/v1/holds/{hold['id']}/release")
        refused = "suppressed", "consent_refused"
        assert await ending(site, push(first, lane="ad")) == refused
        assert await ending(site, push(second, lane="ad")) == ("sent", None)
        await succeeds(site, "changes", "apply", tmp_path / "second")
        assert await ending(site, push(second, lane="ad")) == refused
