import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.nio.file.Path;
import java.util.List;

/** The Java worker: Redisson and Curator. It speaks the protocol of benches/protocol. */
public final class Worker {
    /** Has the fields of every kind of request. */
    record Request(
            String request, String library, Endpoint endpoint, Tuning tuning, Load load,
            String prefix, long firstTask, long millis, int[] arrivals, String ledger, String path) {}

    record Endpoint(String store, List<String> addresses) {}

    record Tuning(String calls, String variant, Integer connections, Integer ioThreads) {}

    record Load(int tasks, String keys, int keyCount, String mode, int permits, String body) {}

    record Reply(long cycles, long cyclesInTime, long compilingMs) {}

    public static void main(String[] args) {
        try {
            serve();
            System.exit(0);
        } catch (Throwable failure) {
            failure.printStackTrace();
            System.exit(1);
        }
    }

    private static void serve() throws Exception {
        Gson json = new GsonBuilder().setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();
        var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Contender peer = null;
        Race race = null;
        for (String line; (line = input.readLine()) != null; ) {
            Request request = json.fromJson(line, Request.class);
            Reply reply = new Reply(0, 0, 0);
            switch (request.request()) {
                case "connect" -> peer = connect(request);
                case "run" -> {
                    race = new Race(peer, request);
                    reply = race.run();
                }
                case "waits" -> race.saveWaits(Path.of(request.path()));
                case "finish" -> peer.close();
                default -> throw new IllegalArgumentException("unknown request " + request.request());
            }
            System.out.println(json.toJson(reply));
        }
    }

    private static Contender connect(Request request) throws Exception {
        return switch (request.library()) {
            case "redisson" -> new RedissonPeer(request);
            case "no-lock" -> new NoLock("asynchronous".equals(request.tuning().calls()));
            case "curator" -> new CuratorPeer(request);
            default -> throw new IllegalArgumentException(request.library() + " is not written in Java");
        };
    }
}
