"""How to run programs that use the built Python package and jar."""
import os
import sys

from support.process import BUILD

JAR = BUILD / "java" / "seen.jar"
# A sanitized library needs its runtime loaded first, and interpreters leak on purpose.
PRELOAD = [f"LD_PRELOAD={runtime}", "LSAN_OPTIONS=detect_leaks=0"] if (
    runtime := os.environ.get("SEEN_PRELOAD")) else []
PYTHON = ["env", *PRELOAD, f"PYTHONPATH={BUILD / 'python'}", sys.executable, "-B"]


def java():
    """The JVM handles its own faults."""
    options = os.environ.get("ASAN_OPTIONS", "") + ":handle_segv=0"
    stack = "-Xss1m" if PRELOAD else "-Xss256k"  # a sanitizer's frames are larger
    return ["env", *PRELOAD, f"ASAN_OPTIONS={options}", "java", "-Xcheck:jni", stack,
            "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
