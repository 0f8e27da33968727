import java.util.concurrent.CompletionStage;

/** Runs the body alone. */
record NoLock(boolean isAsynchronous) implements Contender {
    @Override
    public void cycle(Race.Task task) {
        task.body();
    }

    @Override
    public CompletionStage<Void> cycleAsync(Race.Task task) {
        return task.bodyAsync();
    }

    @Override
    public void close() {}
}
