import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.concurrent.TimeUnit;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.ExponentialBackoffRetry;

/**
 * A Curator service for dlock to share locks with. Its argument is ZooKeeper's address.
 *
 * <p>It prints "ready", then answers each line of its input with one line.
 */
public class Peer {
  public static void main(String[] arguments) throws Exception {
    try (var client = CuratorFrameworkFactory.newClient(arguments[0], new ExponentialBackoffRetry(100, 3))) {
      client.start();
      client.blockUntilConnected();
      var mutexes = new HashMap<String, InterProcessMutex>();
      var input = new BufferedReader(new InputStreamReader(System.in));

      System.out.println("ready");
      for (String line; (line = input.readLine()) != null; ) {
        var words = line.split(" ", 4);
        var mutex = mutexes.computeIfAbsent(words[1], path -> new InterProcessMutex(client, path));
        System.out.println(answer(mutex, words));
      }
    }
  }

  private static String answer(InterProcessMutex mutex, String[] words) throws Exception {
    switch (words[0]) {
      case "lock" -> mutex.acquire();
      case "try" -> {
        return mutex.acquire(0, TimeUnit.SECONDS) ? "ok" : "busy";
      }
      case "unlock" -> mutex.release();
      case "count" -> { // count NAME TIMES FILE
        var file = Path.of(words[3]);
        for (int left = Integer.parseInt(words[2]); left > 0; left--) {
          mutex.acquire();
          Files.writeString(file, String.valueOf(Integer.parseInt(Files.readString(file)) + 1));
          mutex.release();
        }
      }
      default -> throw new IllegalArgumentException(words[0]);
    }
    return "ok";
  }
}
