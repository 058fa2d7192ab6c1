import com.sun.management.OperatingSystemMXBean;
import io.confluent.parallelconsumer.ParallelConsumerOptions;
import io.confluent.parallelconsumer.ParallelStreamProcessor;
import io.confluent.parallelconsumer.internal.DrainingCloseable;
import io.confluent.parallelconsumer.reactor.ReactorProcessor;
import java.lang.management.ManagementFactory;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Scanner;
import java.util.concurrent.atomic.LongAdder;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.StringDeserializer;
import reactor.core.publisher.Mono;
import reactor.core.scheduler.Schedulers;

/**
 * Runs Confluent's Parallel Consumer in key order, once for each line of input: BROKER TOPIC GROUP
 * MILLISECONDS CONCURRENCY BUFFER COMMIT_MS. One JVM serves every run, so that it stays warm.
 *
 * <p>A run prints the time, the records handled and the process's CPU seconds, twenty times a
 * second. The word "stop" ends it, and is answered with "stopped".
 */
public class Consume {
  public static void main(String[] arguments) throws Exception {
    var system = (OperatingSystemMXBean) ManagementFactory.getOperatingSystemMXBean();
    var input = new Scanner(System.in);
    while (input.hasNext()) {
      var handled = new LongAdder();
      var consumer = connect(input.next(), input.next(), input.next());
      int milliseconds = input.nextInt();
      var tuning = new Tuning(input.nextInt(), input.nextInt(), input.nextInt());
      var processor = start(consumer, milliseconds, tuning, handled);
      while (System.in.available() == 0 && !System.out.checkError()) {
        double cpu = system.getProcessCpuTime() / 1e9;
        System.out.println(System.nanoTime() / 1e9 + " " + handled.sum() + " " + cpu);
        Thread.sleep(50);
      }
      processor.closeDontDrainFirst();
      input.next();
      System.out.println("stopped");
    }
  }

  record Source(KafkaConsumer<String, byte[]> consumer, List<String> topics) {}

  record Tuning(int concurrency, int buffer, int commitMs) {}

  static Source connect(String broker, String topic, String group) {
    Map<String, Object> properties =
        Map.of(
            "bootstrap.servers", broker,
            "group.id", group,
            "enable.auto.commit", false,
            "auto.offset.reset", "earliest",
            "max.poll.records", Integer.getInteger("poll", 2000));
    var consumer =
        new KafkaConsumer<>(properties, new StringDeserializer(), new ByteArrayDeserializer());
    return new Source(consumer, List.of(topic));
  }

  /** Empty work runs on threads. Waiting work runs on Reactor, where it holds no thread. */
  static DrainingCloseable start(
      Source source, int milliseconds, Tuning tuning, LongAdder handled) {
    var options =
        ParallelConsumerOptions.<String, byte[]>builder()
            .consumer(source.consumer())
            .ordering(ParallelConsumerOptions.ProcessingOrder.KEY)
            .maxConcurrency(tuning.concurrency())
            .messageBufferSize(tuning.buffer())
            .commitInterval(Duration.ofMillis(tuning.commitMs()))
            .build();
    if (milliseconds == 0) {
      var processor = ParallelStreamProcessor.createEosStreamProcessor(options);
      processor.subscribe(source.topics());
      processor.poll(context -> handled.increment());
      return processor;
    }
    var delay = Duration.ofMillis(milliseconds);
    var processor = new ReactorProcessor<>(options, Schedulers::immediate);
    processor.subscribe(source.topics());
    processor.react(context -> Mono.delay(delay).doOnNext(tick -> handled.increment()));
    return processor;
  }
}
