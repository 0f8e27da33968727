import static java.util.concurrent.TimeUnit.SECONDS;

import java.util.List;
import java.util.concurrent.CompletionStage;
import org.redisson.Redisson;
import org.redisson.api.RBucket;
import org.redisson.api.RLock;
import org.redisson.api.RedissonClient;
import org.redisson.client.codec.LongCodec;
import org.redisson.config.BaseMasterSlaveServersConfig;
import org.redisson.config.Config;

/** Redisson's locks. A fixed lease spares them the cost of their watchdog. */
final class RedissonPeer implements Contender {
    private static final long LEASE_SECONDS = 30;
    private static final int TIMEOUT_MILLIS = 30_000;

    private final RedissonClient redisson;
    private final RBucket<Long> stock;
    private final Worker.Tuning tuning;

    RedissonPeer(Worker.Request request) {
        tuning = request.tuning();
        int connections = tuning.connections();
        int idle = Math.min(connections, request.load().tasks());
        List<String> urls = request.endpoint().addresses().stream().map(address -> "redis://" + address).toList();
        Config config = new Config().setNettyThreads(tuning.ioThreads()).setTcpNoDelay(true);
        switch (request.endpoint().store()) {
            case "replica" -> size(
                    config.useMasterSlaveServers().setMasterAddress(urls.get(0)).addSlaveAddress(urls.get(1)),
                    connections, idle);
            case "cluster" -> size(
                    config.useClusterServers().addNodeAddress(urls.toArray(String[]::new)), connections, idle);
            default -> config.useSingleServer()
                    .setAddress(urls.get(0))
                    .setTimeout(TIMEOUT_MILLIS)
                    .setConnectionPoolSize(connections)
                    .setConnectionMinimumIdleSize(idle);
        }
        redisson = Redisson.create(config);
        stock = redisson.getBucket("stock", LongCodec.INSTANCE);
    }

    private static void size(BaseMasterSlaveServersConfig<?> servers, int connections, int idle) {
        servers.setTimeout(TIMEOUT_MILLIS);
        servers.setMasterConnectionPoolSize(connections);
        servers.setMasterConnectionMinimumIdleSize(idle);
        servers.setSlaveConnectionMinimumIdleSize(1);
    }

    @Override
    public void prepare(Worker.Load load, String firstKey) {
        if (!load.mode().equals("semaphore")) return;
        if (hasExpirablePermits()) redisson.getPermitExpirableSemaphore(firstKey).trySetPermits(load.permits());
        else redisson.getSemaphore(firstKey).trySetPermits(load.permits());
    }

    @Override
    public void cycle(Race.Task task) throws InterruptedException {
        if (!task.load().mode().equals("semaphore")) {
            RLock lock = lock(task);
            lock.lock(LEASE_SECONDS, SECONDS);
            task.body();
            lock.unlock();
        } else if (hasExpirablePermits()) {
            var semaphore = redisson.getPermitExpirableSemaphore(task.key(0));
            String permit = semaphore.acquire(LEASE_SECONDS, SECONDS);
            task.body();
            semaphore.release(permit);
        } else {
            var semaphore = redisson.getSemaphore(task.key(0));
            semaphore.acquire();
            task.body();
            semaphore.release();
        }
    }

    @Override
    public boolean isAsynchronous() {
        return tuning.calls().equals("asynchronous");
    }

    @Override
    public CompletionStage<Void> cycleAsync(Race.Task task) {
        if (!task.load().mode().equals("semaphore")) {
            RLock lock = lock(task);
            // The task's number stands in for a thread's id, as the lock's owner.
            long owner = task.number + 1;
            return lock.lockAsync(LEASE_SECONDS, SECONDS, owner)
                    .thenCompose(locked -> task.bodyAsync())
                    .thenCompose(ran -> lock.unlockAsync(owner));
        } else if (hasExpirablePermits()) {
            var semaphore = redisson.getPermitExpirableSemaphore(task.key(0));
            return semaphore.acquireAsync(LEASE_SECONDS, SECONDS)
                    .thenCompose(permit -> task.bodyAsync().thenCompose(ran -> semaphore.releaseAsync(permit)));
        } else {
            var semaphore = redisson.getSemaphore(task.key(0));
            return semaphore.acquireAsync()
                    .thenCompose(acquired -> task.bodyAsync())
                    .thenCompose(ran -> semaphore.releaseAsync());
        }
    }

    @Override
    public CompletionStage<Void> sell() {
        return stock.getAsync().thenCompose(left -> stock.setAsync(left - 1));
    }

    @Override
    public void close() {
        redisson.shutdown(0, 10, SECONDS);
    }

    private RLock lock(Race.Task task) {
        if (task.load().mode().equals("read")) return redisson.getReadWriteLock(task.key(0)).readLock();
        if (!task.load().keys().equals("pair")) return redisson.getLock(task.key(0));
        return "group-lock".equals(tuning.variant())
                ? redisson.getMultiLock("accounts", List.<Object>of(task.key(0), task.key(1)))
                : redisson.getMultiLock(redisson.getLock(task.key(0)), redisson.getLock(task.key(1)));
    }

    private boolean hasExpirablePermits() {
        return "expirable-semaphore".equals(tuning.variant());
    }
}
