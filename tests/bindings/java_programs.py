"""The tests' Java programs, and the example."""
from pathlib import Path

from support.bindings import JAR
from support.process import ROOT, end_children, run

HERE = Path(__file__).parent / "java"
EXAMPLE = ROOT / "examples/java/Crawler.java"
JUNIT = "/usr/share/java/junit4.jar"


def compile_into(folder):
    run(["javac", "-J-XX:TieredStopAtLevel=1", "-J-XX:+UseSerialGC",  # these suit a short run
         "--release", "11", "-encoding", "UTF-8", "-Xlint:all,-path", "-Werror", "-d", folder,
         "-cp", f"{JAR}:{JUNIT}", *HERE.glob("*.java"), EXAMPLE])
    end_children()
    return folder
