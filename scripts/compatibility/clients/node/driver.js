// Runs KafkaJS for scripts/compat. driver.py describes what it reads and writes.
"use strict";

process.env.KAFKAJS_NO_PARTITIONER_WARNING = "1";
const { randomUUID } = require("node:crypto");
const readline = require("node:readline");
const { CompressionTypes, ConfigResourceTypes, Kafka, logLevel } = require("kafkajs");

const PATIENCE_MS = 30_000;
const kafka = new Kafka({ brokers: [process.argv[2]], logLevel: logLevel.NOTHING });

async function using(client, action) {
  await client.connect();
  try {
    return await action(client);
  } finally {
    await client.disconnect();
  }
}

const admin = (action) => using(kafka.admin(), action);
const text = (bytes) => bytes?.toString() ?? null;

// KafkaJS reads only as a member of a group. It commits after each batch.
function read({ topic, group, count, partition, offset }) {
  // Leaving waits for the fetch in flight, which by default takes five seconds.
  return using(kafka.consumer({ groupId: group, maxWaitTimeInMs: 200 }), async (consumer) => {
    await consumer.subscribe({ topic, fromBeginning: true });
    const messages = [];
    await new Promise((resolve, reject) => {
      setTimeout(resolve, PATIENCE_MS);
      consumer.on(consumer.events.CRASH, (event) => reject(event.payload.error));
      consumer.on(consumer.events.END_BATCH_PROCESS, () => messages.length >= count && resolve());
      const eachBatch = async ({ batch }) => {
        if ((partition ?? batch.partition) === batch.partition) messages.push(...batch.messages);
      };
      consumer.run({ eachBatch }).catch(reject);
      if (offset !== undefined) consumer.seek({ topic, partition, offset: String(offset) });
    });
    return messages.slice(0, count);
  });
}

const operations = {
  version: () => require("kafkajs/package.json").version,
  create_topic: ({ topic, partitions }) =>
    admin((it) => it.createTopics({ topics: [{ topic, numPartitions: partitions }] })),
  produce({ topic, records, headers: pairs, codec }) {
    const headers = {};
    for (const [name, value] of pairs) (headers[name] ??= []).push(value);
    const messages = records.map((record) => ({ ...record, headers }));
    const compression = codec === "gzip" ? CompressionTypes.GZIP : CompressionTypes.None;
    return using(kafka.producer(), (it) => it.send({ topic, messages, compression }));
  },
  async consume(request) {
    return (await read({ ...request, group: randomUUID() })).map((it) => [
      Number(it.offset),
      Number(it.timestamp),
      text(it.key),
      text(it.value),
      Object.entries(it.headers).flatMap(([name, all]) => [all].flat().map((v) => [name, text(v)])),
    ]);
  },
  async offset_range({ topic, partition }) {
    const all = await admin((it) => it.fetchTopicOffsets(topic));
    const { low, high } = all.find((it) => it.partition === partition);
    return [Number(low), Number(high)];
  },
  async offset_for_time({ topic, partition, timestamp }) {
    const all = await admin((it) => it.fetchTopicOffsetsByTimestamp(topic, timestamp));
    const offset = Number(all.find((it) => it.partition === partition).offset);
    // KafkaJS gives the end in place of "none".
    const [, end] = await operations.offset_range({ topic, partition });
    return offset === end ? null : offset;
  },
  consume_in_group: async (request) => (await read(request)).map((it) => text(it.value)),
  async partition_counts() {
    const { topics } = await admin((it) => it.fetchTopicMetadata());
    return Object.fromEntries(topics.map((it) => [it.name, it.partitions.length]));
  },
  add_partitions: ({ topic, total }) =>
    admin((it) => it.createPartitions({ topicPartitions: [{ topic, count: total }] })),
  set_setting({ topic, key, value }) {
    const configEntries = [{ name: key, value }];
    const resources = [{ type: ConfigResourceTypes.TOPIC, name: topic, configEntries }];
    return admin((it) => it.alterConfigs({ resources }));
  },
  async settings({ topic }) {
    const resources = [{ type: ConfigResourceTypes.TOPIC, name: topic }];
    const [found] = (await admin((it) => it.describeConfigs({ resources }))).resources;
    return Object.fromEntries(found.configEntries.map((it) => [it.configName, it.configValue]));
  },
  delete_records({ topic, partition, offset }) {
    const partitions = [{ partition, offset: String(offset) }];
    return admin(async (it) => {
      // KafkaJS deletes only from a topic that it has already looked up.
      await it.fetchTopicOffsets(topic);
      await it.deleteTopicRecords({ topic, partitions });
    });
  },
  delete_topic: ({ topic }) => admin((it) => it.deleteTopics({ topics: [topic] })),
  groups: async () => (await admin((it) => it.listGroups())).groups.map((it) => it.groupId),
  group_state: async ({ group }) =>
    (await admin((it) => it.describeGroups([group]))).groups[0].state,
  async committed({ group, topic, partition }) {
    const [found] = await admin((it) => it.fetchOffsets({ groupId: group, topics: [topic] }));
    return Number(found.partitions.find((it) => it.partition === partition).offset);
  },
  delete_group: ({ group }) => admin((it) => it.deleteGroups([group])),
};

async function main() {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const request = JSON.parse(line);
    try {
      console.log(JSON.stringify({ result: await operations[request.operation](request) }));
    } catch (error) {
      console.log(JSON.stringify({ error: String(error) }));
    }
  }
}

main();
