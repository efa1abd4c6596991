"""Writes or reads the values of a topic with confluent-kafka's Avro serializers.

Arguments: "produce" or "consume", the broker, the registry's URL, the topic, and a schema, which
is optional for "consume". Values are lines of JSON, on stdin or stdout. Each run starts with an
empty cache of schemas, so it has to ask the registry.
"""

import json
import sys

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from .topics import Topics
from .traffic import Traffic


def main() -> None:
    action, bootstrap, url, topic, *schema = sys.argv[1:]
    registry = SchemaRegistryClient({"url": url})
    context = SerializationContext(topic, MessageField.VALUE)
    if action == "produce":
        serialize = AvroSerializer(registry, *schema)
        values = [serialize(json.loads(it), context) for it in sys.stdin]
        Traffic(lambda it: [{"topic": topic, "value": values[it]}]).send(bootstrap, len(values))
    else:
        deserialize = AvroDeserializer(registry, *schema)
        for message in Topics(bootstrap).read(topic):
            print(json.dumps(deserialize(message.value(), context)))


if __name__ == "__main__":
    main()
