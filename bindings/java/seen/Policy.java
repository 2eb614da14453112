package seen;

/** The options that this package carries out itself. */
final class Policy {
    final long timeoutNs;
    final long retryForNs;
    final boolean retryAtStart;
    final OnError onError;
    final long renewForNs;

    Policy(long timeoutMs, long retryForMs, boolean retryAtStart, OnError onError,
            long renewForMs) {
        timeoutNs = Amounts.nanos(timeoutMs);
        retryForNs = Amounts.nanos(retryForMs);
        this.retryAtStart = retryAtStart;
        this.onError = onError;
        renewForNs = Amounts.nanos(renewForMs);
    }
}
