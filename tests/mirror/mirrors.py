"""What the tests of mirrored filters share."""
import time

from support.library import Handle

MIRRORED, SETTLES = 16, 32


def mirrored(address, capacity=100_000, **options):
    return Handle().create(address, capacity, mirrored=True, **options)


def outlast_staleness():
    time.sleep(0.11)
