"""A service on the real omni-box package.

BROKERS TOPIC GROUP DATABASE_URL publish        sends steps 0 to 2 through its outbox, one with each converter
BROKERS TOPIC GROUP DATABASE_URL consume N      handles N messages, and prints what it took each for
BROKERS TOPIC GROUP DATABASE_URL die-at N       is killed between its Nth handler's commit and that offset's
"""

import asyncio
import json
import os
import signal
import sys
import uuid
from contextlib import asynccontextmanager

import structlog
from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from omni_box import InboxConsumerRunner, OmniBoxDomainService, OutboxPublisher
from omni_box.core.converters import EnvelopeEventConverter, RawEventConverter, SchemaVersionedConverter
from omni_box.infra.brokers.kafka import KafkaEventConsumer, KafkaEventPublisher
from omni_box.infra.storage.postgres import (
    InboxEventDBBase,
    OutboxEventDBBase,
    PostgresInboxRepository,
    PostgresOutboxRepository,
)
from sqlalchemy import make_url, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase

brokers, topic, group, url, command, *arguments = sys.argv[1:]
engine = create_async_engine(make_url(url).set(drivername="postgresql+asyncpg", query={}))
sessions = async_sessionmaker(engine, expire_on_commit=False)
structlog.configure(logger_factory=structlog.PrintLoggerFactory(sys.stderr))


class Base(DeclarativeBase):
    pass


class OutboxRow(Base, OutboxEventDBBase):
    pass


class InboxRow(Base, InboxEventDBBase):
    pass


async def publish():
    async with AIOKafkaProducer(bootstrap_servers=brokers) as producer:
        for n, converter in enumerate([RawEventConverter(), SchemaVersionedConverter(), EnvelopeEventConverter()]):
            event = OmniBoxDomainService().create_outbox_event(
                aggregate_type="walk",
                aggregate_id=uuid.uuid4(),
                event_type="step",
                topic=topic,
                partition_key="a",
                payload={"key": "a", "n": n, "payload": "only a field"},
                headers={"occurred_at": "2024-05-06T07:08:09Z"},
                schema_version="1.2.0" if n else None,
            )
            async with sessions.begin() as session:
                outbox = PostgresOutboxRepository(session, model_class=OutboxRow)
                await outbox.create(event)
                relay = OutboxPublisher(outbox, KafkaEventPublisher(producer=producer, converter=converter))
                assert (await relay.publish_batch(worker_id="relay", batch_size=1)).processed_event_ids


class Transactions:
    @asynccontextmanager
    async def transaction(self):
        async with sessions.begin() as session:
            yield PostgresInboxRepository(session, model_class=InboxRow)


class Consumer(AIOKafkaConsumer):
    commits = 0

    async def commit(self, offsets=None):
        self.commits += 1
        if command == "die-at" and self.commits == int(arguments[0]):
            os.kill(os.getpid(), signal.SIGKILL)
        await super().commit(offsets)


async def handle(event, inbox):
    await inbox.session.execute(text("INSERT INTO effects (key, n) VALUES (:key, :n)"), event.payload)
    fields = {"message_id", "event_type", "schema_version", "correlation_id", "payload"}
    print(json.dumps(event.model_dump(include=fields)))


async def consume():
    consumer = Consumer(
        topic,
        bootstrap_servers=brokers,
        group_id=group,
        enable_auto_commit=False,
        auto_offset_reset="earliest",
        session_timeout_ms=6000,
        heartbeat_interval_ms=1000,
    )
    runner = InboxConsumerRunner(
        KafkaEventConsumer(consumer), Transactions(), handle, worker_id="worker", consumer_group=group
    )
    await runner.start()
    for _ in range(int(arguments[0])):
        assert (await runner.process_one()).processed
    await runner.stop()


async def main():
    async with engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    await (publish() if command == "publish" else consume())
    await engine.dispose()


asyncio.run(main())
