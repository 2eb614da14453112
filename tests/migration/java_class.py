"""A worker that uses the key as the Java class does: one bit at a time."""
import struct

SEEDS = (3, 7, 11, 13, 31, 37, 55)


def offsets(value, bits=1 << 27, seeds=SEEDS):
    for seed in seeds:
        total = 0
        for unit, in struct.iter_unpack(">H", value.encode("utf-16-be")):
            total = (seed * total + unit) % 2**32
        yield total & (bits - 1)


class JavaWorker:
    def __init__(self, place, key, **layout):
        self.client, self.key, self.layout = (
            place.owner(key).client, key, layout)
        self.address = place.url(key, "&".join(["layout=java"] + [
            f"{option}={str(value).strip('()').replace(' ', '')}"
            for option, value in layout.items()]))

    def add(self, *values):
        for value in values:
            for offset in offsets(value, **self.layout):
                self.client.setbit(self.key, offset, 1)

    def contains(self, value):
        return all(self.client.getbit(self.key, offset)
                   for offset in offsets(value, **self.layout))
