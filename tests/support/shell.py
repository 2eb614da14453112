"""Runs the manual's shell examples against a test's own servers."""
import re
import shutil

from support.command import read_until
from support.process import BUILD, as_bytes, run, start
from support.servers import HOST, free_port

# These need no swarm, unlike the programs of examples/crawler, which test_crawler_roles.py runs in
# the same pipelines. The sniffer hears more the second time.
SNIFFER = 'printf "%s\\n" "$(<heard.txt)"; [[ ! -e later.txt ]] || echo "$(<later.txt)" >heard.txt'
FETCHER = 'if (($#)); then echo "$1"; else while read -r x; do echo "$x"; done; fi >>fetched.txt'
STAND_INS = {"dht-sniffer": SNIFFER, "fetch-metadata": FETCHER}


def localise(code, endpoint, serve_port):
    """Points an example at the test's own servers, and refuses one that leads anywhere else."""
    code = re.sub(r"(redis://(?::password@)?)host(?![\w.:,@-])", rf"\g<1>{endpoint}", code)
    code = code.replace("redis-cli -p 6390 ", f"redis-cli -p {serve_port} ")
    code = re.sub(r"(?m)^seen serve ", f"seen serve --listen {HOST}:{serve_port} ", code)
    rest = re.sub(rf"redis://(:password@)?{re.escape(endpoint)}(?=[#?'\s])"
                  rf"|redis-cli -p {serve_port} (?!-)|serve --listen {HOST}:{serve_port} ",
                  "", code)
    assert not re.search(r"://|redis-cli|seen serve|--listen", rest), f"a host is left in:\n{code}"
    return code


class Shell:
    """Runs examples in a folder, with nothing on PATH but seen, redis-cli and the stand-ins."""

    def __init__(self, folder, server):
        self.folder, self.server, self.serve_port = folder, server, free_port()
        programs = folder / "bin"
        programs.mkdir()
        (programs / "seen").symlink_to(BUILD / "seen")
        (programs / "redis-cli").symlink_to(shutil.which("redis-cli"))
        for program, script in STAND_INS.items():
            (programs / program).write_text(f"#!{shutil.which('bash')}\n{script}\n")
            (programs / program).chmod(0o755)

    def argv(self, code):
        return ["env", f"PATH={self.folder / 'bin'}", shutil.which("bash"), "-euo", "pipefail",
                "-c", localise(code, self.server.endpoint, self.serve_port)]

    def __call__(self, code):
        return run(self.argv(code), cwd=self.folder)

    def serve(self, line):
        """Returns once it listens, on `serve_port`."""
        server = start(self.argv(line), cwd=self.folder)
        read_until(server.stderr, f"listening on {HOST}:{self.serve_port}")

    def write(self, file, *lines):
        (self.folder / file).write_bytes(as_bytes(lines))

    def read(self, file):
        return (self.folder / file).read_text().splitlines()
