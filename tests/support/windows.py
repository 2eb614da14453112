"""The schedule in docs/format.md, for filters with a window of one day."""
import time

WINDOW = 86_400_000
GENERATION = WINDOW * 2 // 5
SKEW = WINDOW // 20
# The start of a generation by which a filter created today has all expired.
START = (int(time.time() * 1000) // GENERATION + 10) * GENERATION
