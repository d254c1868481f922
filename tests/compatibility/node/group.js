// node group.js BROKERS TOPIC COUNT
// Writes COUNT numbers, reads them with two members of one group, and prints what each one read.

const { Kafka, CompressionTypes, logLevel } = require("kafkajs");

const [brokers, topic, count] = process.argv.slice(2);
const kafka = new Kafka({ brokers: brokers.split(","), logLevel: logLevel.NOTHING });

async function until(condition) {
  while (!(await condition())) await new Promise((resume) => setTimeout(resume, 50));
}

async function join() {
  const member = { consumer: kafka.consumer({ groupId: topic }), partitions: [], values: [] };
  const { consumer } = member;
  consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
    member.partitions = payload.memberAssignment[topic] ?? [];
  });
  await consumer.connect();
  await consumer.subscribe({ topic, fromBeginning: true });
  await consumer.run({ eachMessage: async ({ message }) => member.values.push(+message.value) });
  return member;
}

async function main() {
  const members = await Promise.all([join(), join()]);
  const sizes = (field) => members.map((member) => member[field].length);
  await until(() => sizes("partitions").every((size) => size === 2));

  const producer = kafka.producer({ idempotent: true });
  await producer.connect();
  for (let n = 0; n < count; n++) {
    const compression = n % 3 ? CompressionTypes.None : CompressionTypes.GZIP;
    await producer.send({ topic, compression, messages: [{ partition: n % 4, value: `${n}` }] });
  }
  await producer.disconnect();

  await until(() => sizes("values").reduce((a, b) => a + b) >= count);
  await Promise.all(members.map(({ consumer }) => consumer.disconnect()));
  console.log(JSON.stringify(members.map(({ values }) => values)));
}

main();
