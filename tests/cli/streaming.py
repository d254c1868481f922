"""`produce` and `consume`, aimed at one topic."""

import json


class Stream:
    def __init__(self, tinylog, cluster, topic):
        self.tinylog = tinylog
        self.cluster = cluster
        self.topic = topic
        self._target = (topic, "-b", cluster.brokers)

    def create(self, partitions=1, **config):
        self.cluster.create_topic(self.topic, partitions, **config)

    def produce(self, data, *flags):
        result = self.tinylog("produce", *self._target, *flags, input=data)
        assert (result.stdout, result.stderr) == ("", "")

    def consume(self, *flags):
        result = self.tinylog("consume", *self._target, "-e", *flags)
        assert result.stderr == ""
        return result.stdout_bytes

    def records(self, *flags):
        return [json.loads(line) for line in self.consume("--json", *flags).splitlines()]

    def fails(self, command, *flags, **options):
        return self.tinylog.fails(command, *self._target, *flags, **options)

    def start(self, command, *flags, **options):
        return self.tinylog.start(command, *self._target, *flags, **options)


def numbered(first, end):
    return b"".join(b"%d\n" % number for number in range(first, end))


def json_lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


def send(process, data):
    process.stdin.write(data)
    process.stdin.flush()
