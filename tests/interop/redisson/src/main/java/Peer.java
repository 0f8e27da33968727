import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import org.redisson.Redisson;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.config.Config;

/**
 * A Redisson service for dlock to share locks with: {@code Peer single|cluster URL}.
 *
 * <p>It prints "ready", then answers each line of its input with one line. One thread runs every
 * command, since a Redisson lock belongs to the thread that took it.
 */
public final class Peer {
    public static void main(String[] args) throws Exception {
        Config config = new Config();
        config.setNettyThreads(2).setThreads(2);
        switch (args[0]) {
            case "single" -> config.useSingleServer()
                    .setAddress(args[1])
                    .setConnectionMinimumIdleSize(1);
            case "cluster" -> config.useClusterServers()
                    .addNodeAddress(args[1])
                    .setMasterConnectionMinimumIdleSize(1)
                    .setSlaveConnectionMinimumIdleSize(1);
            default -> throw new IllegalArgumentException("unknown deployment " + args[0]);
        }
        RedissonClient redisson = Redisson.create(config);
        try (var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8))) {
            System.out.println("ready");
            for (String line; (line = input.readLine()) != null; ) {
                System.out.println(answer(redisson, line.split(" ")));
            }
        } finally {
            redisson.shutdown();
        }
    }

    private static Object answer(RedissonClient redisson, String[] words) throws Exception {
        RLock lock = redisson.getLock(words[1]);
        switch (words[0]) {
            case "lock" -> lock.lock();
            case "unlock" -> lock.unlock();
            case "force-unlock" -> lock.forceUnlock();
            case "try-lock" -> {
                return lock.tryLock();
            }
            case "lock-fenced" -> {
                return redisson.getFencedLock(words[1]).lockAndGetToken();
            }
            case "count" -> count(lock, Path.of(words[2]), Integer.parseInt(words[3]));
            default -> throw new IllegalArgumentException("unknown command " + words[0]);
        }
        return "done";
    }

    /** Adds to the number in a file, slowly enough that a second holder would lose an update. */
    private static void count(RLock lock, Path counter, int times) throws Exception {
        for (int i = 0; i < times; i++) {
            lock.lock();
            try {
                long value = Long.parseLong(Files.readString(counter));
                Thread.sleep(1);
                Files.writeString(counter, Long.toString(value + 1));
            } finally {
                lock.unlock();
            }
            Thread.sleep(1);
        }
    }
}
