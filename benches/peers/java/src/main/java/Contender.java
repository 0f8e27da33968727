import java.util.concurrent.CompletionStage;

/** A connected lock library. */
interface Contender {
    /** Readies what the run's keys need before they can be locked. */
    default void prepare(Worker.Load load, String firstKey) {}

    /** Locks, runs the task's body and releases, on this thread. */
    void cycle(Race.Task task) throws Exception;

    /** Whether to run cycles through {@link #cycleAsync}. */
    default boolean isAsynchronous() {
        return false;
    }

    default CompletionStage<Void> cycleAsync(Race.Task task) {
        throw new UnsupportedOperationException("only threaded calls");
    }

    /** Reads the stock and writes back one less. */
    default CompletionStage<Void> sell() {
        throw new UnsupportedOperationException("the stock is kept in Redis");
    }

    void close();
}
