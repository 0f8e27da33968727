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
import java.util.concurrent.CompletionException;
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
    // After the last arrival, as in every worker.
    private static final long AFTERMATH_NANOS = 10_000_000;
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
    private final long pauseNanos;
    private final long start;
    private final long end;

    Race(Contender peer, Worker.Request request) throws IOException {
        this.peer = peer;
        this.request = request;
        load = request.load();
        pauseNanos = load.body().equals("brief") ? 100_000 : 1_000_000;
        try (var file = FileChannel.open(Path.of(request.ledger()), StandardOpenOption.READ, StandardOpenOption.WRITE)) {
            ledger = file.map(FileChannel.MapMode.READ_WRITE, 0, file.size());
        }
        tasks = IntStream.range(0, isSteady() ? request.arrivals().length : load.tasks())
                .mapToObj(Task::new).toList();
        peer.prepare(load, request.prefix() + 0);
        start = System.nanoTime();
        end = start + TimeUnit.MILLISECONDS.toNanos(request.millis());
    }

    Worker.Reply run() {
        var compiler = ManagementFactory.getCompilationMXBean();
        long compiledBefore = compiler.getTotalCompilationTime();
        if (isSteady()) arrive();
        else repeat();
        return new Worker.Reply(
                cycles(),
                tasks.stream().mapToLong(task -> task.inTime).sum(),
                compiler.getTotalCompilationTime() - compiledBefore);
    }

    private boolean isSteady() {
        return request.arrivals().length > 0;
    }

    /** Starts each task's one call at its time, however many are still running. */
    private void arrive() {
        for (Task task : tasks) {
            long due = start + TimeUnit.MICROSECONDS.toNanos(request.arrivals()[task.number]);
            sleepUntil(due);
            task.call(due);
        }
        tasks.forEach(task -> task.done.join());
        sleepUntil(System.nanoTime() + AFTERMATH_NANOS);
    }

    private static void sleepUntil(long due) {
        for (long left; (left = due - System.nanoTime()) > 0; ) LockSupport.parkNanos(left);
    }

    private void repeat() {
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
        private float[] waits = new float[1];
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
                case "brief", "pause" -> sleepUntil(System.nanoTime() + pauseNanos);
                case "sale" -> peer.sell().toCompletableFuture().join();
                default -> {}
            }
            leave();
        }

        CompletionStage<Void> bodyAsync() {
            enter();
            CompletionStage<Void> work = switch (load.body()) {
                case "brief", "pause" -> {
                    var paused = new CompletableFuture<Void>();
                    TIMER.schedule(() -> paused.complete(null), pauseNanos, TimeUnit.NANOSECONDS);
                    yield paused;
                }
                case "sale" -> peer.sell();
                default -> CompletableFuture.completedFuture(null);
            };
            return work.thenRun(this::leave);
        }

        /** Runs one cycle, whose wait lasts from {@code due} to its end. */
        private void call(long due) {
            chooseKeys();
            var cycle = peer.isAsynchronous() ? peer.cycleAsync(this) : CompletableFuture.runAsync(this::cycle, THREADS);
            cycle.whenComplete((nothing, failure) -> {
                waits[0] = (System.nanoTime() - due) / 1e3f;
                if (failure == null) done.complete(null);
                else done.completeExceptionally(failure);
            });
        }

        private void cycle() {
            try {
                peer.cycle(this);
            } catch (Exception failure) {
                throw new CompletionException(failure);
            }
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
            chooseKeys();
            return true;
        }

        private void chooseKeys() {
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
