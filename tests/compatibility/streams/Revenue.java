import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.*;
import org.apache.kafka.streams.kstream.*;
import org.apache.kafka.streams.state.Stores;

/**
 * Prices each order as of its own time, and sums the prices for each customer and minute.
 * An order has its item as its key, and its customer as its value. It runs until stdin closes.
 */
public class Revenue {
    public static void main(String[] arguments) throws Exception {
        Properties settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("state.dir", arguments[1]);
        settings.put("application.id", "revenue");
        settings.put("default.key.serde", Serdes.StringSerde.class);
        settings.put("default.value.serde", Serdes.StringSerde.class);
        settings.put("commit.interval.ms", 100);

        StreamsBuilder builder = new StreamsBuilder();
        KTable<String, String> prices = builder.table("prices",
            Materialized.as(Stores.persistentVersionedKeyValueStore("price-history", Duration.ofHours(1))));
        builder.<String, String>stream("orders")
            .join(prices, (customer, price) -> KeyValue.pair(customer, price))
            .map((item, priced) -> priced)
            .groupByKey(Grouped.as("customers"))
            .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofMinutes(1), Duration.ofHours(1)))
            .reduce((a, b) -> String.valueOf(Long.parseLong(a) + Long.parseLong(b)), Materialized.as("sums"))
            .toStream((window, sum) -> window.key() + "@" + window.window().start())
            .to("revenue");

        KafkaStreams streams = new KafkaStreams(builder.build(), settings);
        streams.setStateListener((state, before) -> {
            if (state == KafkaStreams.State.ERROR) {
                Runtime.getRuntime().halt(1);
            }
        });
        streams.start();
        System.in.readAllBytes();
        streams.close(CloseOptions.groupMembershipOperation(CloseOptions.GroupMembershipOperation.LEAVE_GROUP));
    }
}
