"""A client on the CloudEvents SDK.

BROKERS TOPIC publish      sends steps 0 to 2: binary, structured, and structured with base64 data; each twice
BROKERS TOPIC consume N    prints N events as the SDK reads them
"""

import asyncio
import json
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer
from cloudevents.core.bindings.kafka import KafkaMessage, from_kafka_event, to_binary_event, to_structured_event
from cloudevents.core.v1.event import CloudEvent

brokers, topic, command, *arguments = sys.argv[1:]


async def publish():
    async with AIOKafkaProducer(bootstrap_servers=brokers) as producer:
        for n, encode in 2 * list(enumerate([to_binary_event, to_structured_event, to_structured_event])):
            # One id for all: it is the source that tells them apart.
            attributes = {"specversion": "1.0", "id": "1", "source": f"/{n}", "type": "step", "partitionkey": "a"}
            data = {"key": "a", "n": n}
            message = encode(CloudEvent(attributes, json.dumps(data).encode() if n == 2 else data))
            await producer.send_and_wait(topic, message.value, b"a", headers=list(message.headers.items()))


async def consume():
    async with AIOKafkaConsumer(topic, bootstrap_servers=brokers, auto_offset_reset="earliest") as consumer:
        for _ in range(int(arguments[0])):
            record = await consumer.getone()
            event = from_kafka_event(KafkaMessage(dict(record.headers), record.key, record.value))
            print(json.dumps({**event.get_attributes(), "data": event.get_data()}, default=str))


asyncio.run(publish() if command == "publish" else consume())
