import java.io.IOException;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.lang.management.ManagementFactory;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.channels.FileChannel;
import java.nio.file.Files;
import java.nio.file.Path;
import java.nio.file.StandardOpenOption;
import java.util.Arrays;
import java.util.List;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.CompletionStage;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.ScheduledExecutorService;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.stream.IntStream;

/** One run of a load's tasks against one contender. */
final class Race {
    private static final long FRESH_KEYS_PER_TASK = 100_000_000;
    private static final long PAUSE_NANOS = 1_000_000;
    private static final VarHandle COUNTER =
            MethodHandles.byteBufferViewVarHandle(long[].class, ByteOrder.nativeOrder());
    // Kept between runs, so that a timed run starts no thread.
    private static final ExecutorService THREADS = Executors.newCachedThreadPool();
    private static final ScheduledExecutorService TIMER = Executors.newSingleThreadScheduledExecutor();

    private final Contender peer;
    private final Worker.Request request;
    private final Worker.Load load;
    private final ByteBuffer ledger;
    private final List<Task> tasks;
    private final long end;

    Race(Contender peer, Worker.Request request) throws IOException {
        this.peer = peer;
        this.request = request;
        load = request.load();
        try (var file = FileChannel.open(Path.of(request.ledger()), StandardOpenOption.READ, StandardOpenOption.WRITE)) {
            ledger = file.map(FileChannel.MapMode.READ_WRITE, 0, file.size());
        }
        tasks = IntStream.range(0, load.tasks()).mapToObj(Task::new).toList();
        peer.prepare(load, request.prefix() + 0);
        end = System.nanoTime() + TimeUnit.MILLISECONDS.toNanos(request.millis());
    }

    Worker.Reply run() {
        var compiler = ManagementFactory.getCompilationMXBean();
        long compiledBefore = compiler.getTotalCompilationTime();
        var all = CompletableFuture.allOf(tasks.stream().map(task -> task.done).toArray(CompletableFuture[]::new));
        for (Task task : tasks) {
            // The others may wait for ever for the lock of one that failed.
            task.done.whenComplete((nothing, failure) -> {
                if (failure != null) all.completeExceptionally(failure);
            });
            if (peer.isAsynchronous()) task.repeatAsync();
            else THREADS.execute(task::repeat);
        }
        all.join();
        return new Worker.Reply(
                cycles(),
                tasks.stream().mapToLong(task -> task.inTime).sum(),
                compiler.getTotalCompilationTime() - compiledBefore);
    }

    void saveWaits(Path path) throws IOException {
        var bytes = ByteBuffer.allocate(cycles() * Float.BYTES).order(ByteOrder.LITTLE_ENDIAN);
        var floats = bytes.asFloatBuffer();
        tasks.forEach(task -> floats.put(task.waits, 0, task.cycles));
        Files.write(path, bytes.array());
    }

    private int cycles() {
        return tasks.stream().mapToInt(task -> task.cycles).sum();
    }

    /** A thread, or a chain of futures, that runs one cycle after another. */
    final class Task {
        final int number;
        private final CompletableFuture<Void> done = new CompletableFuture<>();
        private final long[] seen = new long[2];
        private long[] keys;
        private long asked;
        private float[] waits = new float[64];
        private int cycles;
        private int inTime;

        Task(int number) {
            this.number = number;
        }

        Worker.Load load() {
            return load;
        }

        /** The cycle's first or second key. Two come in rising order, so that no pair deadlocks. */
        String key(int index) {
            return request.prefix() + keys[index];
        }

        void body() {
            enter();
            switch (load.body()) {
                case "pause" -> {
                    long due = System.nanoTime() + PAUSE_NANOS;
                    for (long left = PAUSE_NANOS; left > 0; left = due - System.nanoTime()) {
                        LockSupport.parkNanos(left);
                    }
                }
                case "sale" -> peer.sell().toCompletableFuture().join();
                default -> {}
            }
            leave();
        }

        CompletionStage<Void> bodyAsync() {
            enter();
            CompletionStage<Void> work = switch (load.body()) {
                case "pause" -> {
                    var paused = new CompletableFuture<Void>();
                    TIMER.schedule(() -> paused.complete(null), PAUSE_NANOS, TimeUnit.NANOSECONDS);
                    yield paused;
                }
                case "sale" -> peer.sell();
                default -> CompletableFuture.completedFuture(null);
            };
            return work.thenRun(this::leave);
        }

        private void repeat() {
            try {
                while (next()) peer.cycle(this);
                done.complete(null);
            } catch (Throwable failure) {
                done.completeExceptionally(failure);
            }
        }

        private void repeatAsync() {
            // Looping over cycles that are already complete keeps the stack short.
            while (next()) {
                var cycle = peer.cycleAsync(this).toCompletableFuture();
                if (!cycle.isDone() || cycle.isCompletedExceptionally()) {
                    cycle.thenRun(this::repeatAsync).exceptionally(failure -> {
                        done.completeExceptionally(failure);
                        return null;
                    });
                    return;
                }
            }
            done.complete(null);
        }

        /** Starts a cycle, unless the time is up. */
        private boolean next() {
            asked = System.nanoTime();
            if (asked - end >= 0) return false;
            inTime = cycles;
            var random = ThreadLocalRandom.current();
            int count = load.keyCount();
            keys = switch (load.keys()) {
                case "fresh" -> new long[] {(request.firstTask() + number) * FRESH_KEYS_PER_TASK + cycles};
                case "one" -> new long[] {0};
                case "skewed" -> new long[] {Math.min((long) Math.pow(count + 1, random.nextDouble()), count) - 1};
                case "pair" -> {
                    int from = random.nextInt(count);
                    int to = (from + random.nextInt(1, count)) % count;
                    yield new long[] {Math.min(from, to), Math.max(from, to)};
                }
                default -> throw new IllegalArgumentException("unknown keys " + load.keys());
            };
            return true;
        }

        private void enter() {
            if (cycles == waits.length) waits = Arrays.copyOf(waits, cycles * 2);
            waits[cycles++] = (System.nanoTime() - asked) / 1e3f;
            if (load.mode().equals("semaphore") && (long) COUNTER.getAndAdd(ledger, 0, 1L) >= load.permits()) {
                throw new IllegalStateException("too many holders");
            }
            for (int i = 0; countsUpdates() && i < keys.length; i++) {
                seen[i] = (long) COUNTER.getOpaque(ledger, (int) keys[i] * Long.BYTES);
            }
        }

        private void leave() {
            for (int i = 0; countsUpdates() && i < keys.length; i++) {
                COUNTER.setOpaque(ledger, (int) keys[i] * Long.BYTES, seen[i] + 1);
            }
            if (load.mode().equals("semaphore")) COUNTER.getAndAdd(ledger, 0, -1L);
        }

        private boolean countsUpdates() {
            return load.mode().equals("exclusive") && !load.keys().equals("fresh");
        }
    }
}
