import java.util.ArrayList;
import java.util.List;
import org.apache.curator.framework.CuratorFramework;
import org.apache.curator.framework.CuratorFrameworkFactory;
import org.apache.curator.framework.recipes.locks.InterProcessMutex;
import org.apache.curator.retry.ExponentialBackoffRetry;

/** Curator's {@code InterProcessMutex}, which has only threaded calls. */
final class CuratorPeer implements Contender {
    private static final int SESSION_MILLIS = 30_000;

    private final List<CuratorFramework> clients = new ArrayList<>();

    CuratorPeer(Worker.Request request) throws InterruptedException {
        for (int i = 0; i < request.tuning().connections(); i++) {
            CuratorFramework client = CuratorFrameworkFactory.builder()
                    .connectString(String.join(",", request.endpoint().addresses()))
                    .sessionTimeoutMs(SESSION_MILLIS)
                    .retryPolicy(new ExponentialBackoffRetry(100, 3))
                    .build();
            client.start();
            client.blockUntilConnected();
            clients.add(client);
        }
    }

    @Override
    public void cycle(Race.Task task) throws Exception {
        var mutex = new InterProcessMutex(clients.get(task.number % clients.size()), "/" + task.key(0));
        mutex.acquire();
        task.body();
        mutex.release();
    }

    @Override
    public void close() {
        clients.forEach(CuratorFramework::close);
    }
}
