"""The layouts of history.h, and the checker's verdict on files that have them."""
import collections
import ctypes
import struct

from support.process import BUILD, run

PROGRAMS = BUILD / "tests" / "history"
TIMEOUT_MS = 1000
MAX_WORKERS = 8
LANES = 5
TURN_STEPS = 6
BEFORE_FORGETTING = TURN_STEPS
NEVER = 2**64 - 1
ADD, CHECK, FORGET, CLAIM, OFFER, TAKE, RELEASE, EXTEND, FAIL, PUT_BACK, LIST, LEAVE = range(12)
WHOLE_STORE, ONE_MASTER, ONLY_SECTORS, QUEUE_KEY, QUEUE_ENTRIES = range(5)
CALL = struct.Struct("QQIIIIBBBBBBHHHI")
FAULT = struct.Struct("QQQQQQ")

Fault = collections.namedtuple("Fault", "start end lost_from lost_at extent lost_entries",
                               defaults=(0, 0, WHOLE_STORE, 0))
Verdict = collections.namedtuple("Verdict", "breaches figures evidence")


class Board(ctypes.Structure):
    _fields_ = [("operations", ctypes.c_uint64), ("allowed", ctypes.c_uint64),
                ("fronts", ctypes.c_uint64 * LANES), ("stop", ctypes.c_uint64),
                ("roll_call", ctypes.c_uint64), ("roll_call_offers", ctypes.c_uint64),
                ("tasks", ctypes.c_uint64), ("last_task", ctypes.c_uint64),
                ("forgets", ctypes.c_uint64),
                ("trap_step", ctypes.c_uint64), ("trap", ctypes.c_uint64),
                ("trapped", ctypes.c_uint64), ("answered", ctypes.c_uint64 * MAX_WORKERS),
                ("failures", ctypes.c_uint64 * MAX_WORKERS)]


def judge(folder, faults):
    """Checks the logs in `folder`. Each of `faults` is the first fields of a Fault."""
    (folder / "faults").write_bytes(b"".join(FAULT.pack(*Fault(*each)) for each in faults))
    result = run([PROGRAMS / "checker", TIMEOUT_MS, folder / "faults", *folder.glob("*.calls")])
    counts = {name: int(count) for name, count in (line.split("\t") for line in result.lines)}
    breaches = {name[1:]: counts.pop(name) for name in list(counts) if name.startswith("!")}
    return Verdict(breaches, collections.Counter(counts), result.err)
