import asyncio
import logging
import socket

import pytest

from guard_proxy.server import store
from guard_proxy.server.store import LocalStore, RedisStore
from tests.support.servers import free_port, running_redis


def test_a_bucket_gives_a_minutes_allowance_at_once_and_then_refills_evenly():
    now = [100.0]
    local = LocalStore(clock=lambda: now[0])

    def spend(share=1 / 6, **options):
        return asyncio.run(local.spend("bucket", share, **options))

    assert [spend() for _ in range(7)] == [0] * 6 + [pytest.approx(10)]
    now[0] += 10
    assert [spend(), spend()] == [0, pytest.approx(10)]
    now[0] += 3600
    assert [spend(1), spend(1)] == [0, pytest.approx(60)]
    assert spend(2, force=True) == 0
    assert spend() == pytest.approx(130)


def test_stores_in_one_folder_share_buckets_and_notes(tmp_path):
    async def scenario():
        first, second = LocalStore(tmp_path), LocalStore(tmp_path)
        await first.remember("resp_1", "large")
        assert await first.spend("a", 1) == 0
        assert await second.spend("a", 0.5) > 0
        assert await second.spend("b", 0.5) == 0
        assert [await second.recall("resp_1"), await second.recall("resp_2")] == ["large", None]

    asyncio.run(scenario())


def test_the_oldest_notes_are_forgotten(monkeypatch):
    monkeypatch.setattr(store, "MOST_NOTES", 3)

    async def scenario():
        local = LocalStore()
        for name in "abcde":
            await local.remember(name, name)
        return [await local.recall(name) for name in "abcde"]

    assert asyncio.run(scenario()) == [None, None, "c", "d", "e"]


def test_replicas_share_through_redis_go_on_alone_without_it_and_share_again(monkeypatch, caplog):
    monkeypatch.setattr(store, "_REDIS_RETRY_SECONDS", 0)
    monkeypatch.setattr(store, "_REDIS_TIMEOUT", 10)
    caplog.set_level(logging.INFO)
    port = free_port()

    async def admitted(replicas, bucket):
        waits = await asyncio.gather(*(replica.spend(bucket, 1 / 3) for replica in replicas for _ in range(20)))
        return waits.count(0)

    async def scenario():
        replicas = [RedisStore(f"redis://127.0.0.1:{port}", LocalStore()) for _ in range(2)]
        with running_redis(port):
            assert await admitted(replicas, "before") == 3
            await replicas[0].remember("resp_1", "large")
            assert await replicas[1].recall("resp_1") == "large"
        assert await admitted(replicas, "during") == 6
        assert [await replica.recall("resp_1") for replica in replicas] == ["large", None]
        assert all(replica.away for replica in replicas)
        with running_redis(port):
            assert await admitted(replicas, "after") == 3
            assert not any(replica.away for replica in replicas)
            for replica in replicas:
                await replica.aclose()

    asyncio.run(scenario())
    assert caplog.text.count("Redis is away") == caplog.text.count("Redis is back") == 2


def test_a_redis_that_hangs_is_given_up_on(monkeypatch):
    monkeypatch.setattr(store, "_REDIS_TIMEOUT", 0.05)

    async def scenario(port):
        shared = RedisStore(f"redis://127.0.0.1:{port}", LocalStore())
        assert [await shared.spend("a", 1) > 0 for _ in range(2)] == [False, True]
        assert shared.away
        await shared.aclose()

    with socket.create_server(("127.0.0.1", 0)) as silent:
        asyncio.run(scenario(silent.getsockname()[1]))
