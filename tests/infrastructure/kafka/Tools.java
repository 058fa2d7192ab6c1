import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.Arrays;
import org.apache.kafka.common.utils.Exit;
import org.apache.kafka.tools.AclCommand;
import org.apache.kafka.tools.TopicCommand;

/** Runs calls of kafka-topics.sh and kafka-acls.sh in one JVM. Each is a line, split at tabs. */
public class Tools {
    public static void main(String[] unused) throws Exception {
        Exit.setExitProcedure((code, message) -> {
            if (code != 0) Runtime.getRuntime().halt(code);
        });
        for (String line : new BufferedReader(new InputStreamReader(System.in)).lines().toList()) {
            String[] words = line.split("\t");
            String[] arguments = Arrays.copyOfRange(words, 1, words.length);
            if (words[0].equals("kafka-topics.sh")) TopicCommand.main(arguments);
            else AclCommand.main(arguments);
        }
    }
}
