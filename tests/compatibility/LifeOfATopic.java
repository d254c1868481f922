import java.time.Duration;
import java.util.*;
import org.apache.kafka.clients.admin.*;
import org.apache.kafka.clients.consumer.*;
import org.apache.kafka.clients.producer.*;
import org.apache.kafka.common.*;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.*;

/** Uses the Java client on its default settings, and prints what it sees as "name: value". */
public class LifeOfATopic {
    static final List<String> CODECS = List.of("none", "gzip", "snappy", "lz4", "zstd");
    static final int PARTITIONS = 3;
    static final int COUNT = 30;
    static final long FIRST_TIME = 1_700_000_000_000L;
    static String brokers;
    static String topic;

    public static void main(String[] arguments) throws Exception {
        brokers = arguments[0];
        topic = arguments[1];
        try (Admin admin = Admin.create(config())) {
            create(admin);
            produce();
            consume(admin);
            delete(admin);
            outliveATopic(admin);
        }
    }

    static void create(Admin admin) throws Exception {
        say("nodes", admin.describeCluster().nodes().get().size());
        admin.createTopics(List.of(new NewTopic(topic, 1, (short) 3))).all().get();
        admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(PARTITIONS))).all().get();
        var described = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
        say("partitions", described.partitions().size());
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var change = new AlterConfigOp(new ConfigEntry("segment.ms", "60000"), AlterConfigOp.OpType.SET);
        admin.incrementalAlterConfigs(Map.of(resource, List.of(change))).all().get();
        var configs = admin.describeConfigs(List.of(resource)).all().get().get(resource);
        say("segment.ms", configs.get("segment.ms").value());
    }

    static void produce() throws Exception {
        int n = 0;
        for (String codec : CODECS) {
            try (var producer = producer(config("compression.type", codec))) {
                for (int end = n + COUNT; n < end; n++) {
                    String value = n + " " + "squeeze me ".repeat(100);
                    producer.send(new ProducerRecord<>(topic, n % PARTITIONS, FIRST_TIME + n, null, value));
                }
            }
        }
    }

    static void consume(Admin admin) throws Exception {
        var first = new TopicPartition(topic, 0);
        try (var consumer = consumer(config("group.id", topic, "auto.offset.reset", "earliest"))) {
            consumer.subscribe(List.of(topic));
            var values = new ArrayList<String>();
            while (values.size() < COUNT * CODECS.size()) {
                consumer.poll(Duration.ofSeconds(1)).forEach(record -> values.add(record.value()));
            }
            say("distinct records", Set.copyOf(values).size());
            var group = admin.describeConsumerGroups(List.of(topic)).all().get().get(topic);
            say("group", group.groupState() + " with " + group.members().size());
            say("offset by time", consumer.offsetsForTimes(Map.of(first, FIRST_TIME + 2 * COUNT)).get(first).offset());
        }
        var committed = admin.listConsumerGroupOffsets(topic).partitionsToOffsetAndMetadata().get();
        say("committed", committed.values().stream().mapToLong(OffsetAndMetadata::offset).sum());
        say("newest", admin.listOffsets(Map.of(first, OffsetSpec.maxTimestamp())).all().get().get(first).offset());
    }

    static void delete(Admin admin) throws Exception {
        var last = new TopicPartition(topic, PARTITIONS - 1);
        var deleted = admin.deleteRecords(Map.of(last, RecordsToDelete.beforeOffset(5)));
        say("log start", deleted.lowWatermarks().get(last).get().lowWatermark());
        admin.deleteConsumerGroups(List.of(topic)).all().get();
        say("group is listed", admin.listGroups().all().get().stream().anyMatch(g -> g.groupId().equals(topic)));
        say("internal topics are listed", admin.listTopics().names().get().stream().anyMatch(t -> t.startsWith("__")));
    }

    static void outliveATopic(Admin admin) throws Exception {
        String name = topic + "-twice";
        var offsets = new ArrayList<Long>();
        try (var producer = producer(config())) {
            for (int life = 0; life < 2; life++) {
                admin.createTopics(List.of(new NewTopic(name, 1, (short) 3))).all().get();
                offsets.add(producer.send(new ProducerRecord<>(name, "value")).get().offset());
                admin.deleteTopics(List.of(name)).all().get();
            }
        }
        say("offsets in a topic created twice", offsets);
    }

    static Map<String, Object> config(String... pairs) {
        var config = new HashMap<String, Object>(Map.of("bootstrap.servers", brokers));
        for (int i = 0; i < pairs.length; i += 2) {
            config.put(pairs[i], pairs[i + 1]);
        }
        return config;
    }

    static KafkaProducer<String, String> producer(Map<String, Object> config) {
        return new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
    }

    static KafkaConsumer<String, String> consumer(Map<String, Object> config) {
        return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
    }

    static void say(String name, Object value) {
        System.out.println(name + ": " + value);
    }
}
