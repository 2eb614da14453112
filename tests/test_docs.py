"""The README and the manual are true: their examples run, and their links and options exist."""
import gzip
import json
import re
from types import SimpleNamespace

import pytest

from support import pages
from support.command import hashes, info, read_until
from support.process import BUILD, ROOT, run
from support.servers import HOST, free_port
from support.shell import Shell, localise
from support.stores import MINIMAL_USER

# The blocks that this file leaves alone, by page and opening words, with what covers each.
ELSEWHERE = {
    ("README.md", "scripts/demo"): ".ci/run",
    ("README.zh-CN.md", "scripts/demo"): ".ci/run",
    ("docs/addresses.md", "user crawler"): "tests/faults/test_restricted.py",
    ("docs/format.md", "place, bits ="): "tests/guarantees/test_format.py",
    ("docs/format.md", "place' ="): "tests/unit/test_format.c",
    ("docs/format.md", "05000000"): "tests/mirror/test_mirror_format.py",
    ("docs/format.md", "11784"): "tests/mirror/test_file_log.c",
    ("docs/format.md", '{"spider"'): "tests/bindings/test_scrapy_payload.py",
    ("docs/install.md", "find_package("): "tests/release/test_install.py",
    ("docs/install.md", "include(FetchContent)"): "tests/release/test_install.py",
    ("docs/migration.md", "mysql "): "tests/migration/test_import.py",
    ("docs/serve.md", "call = redis"): "tests/serve/test_served_queue_commands.py",
    ("docs/serve.md", "seen: the queue of"): "tests/serve/test_rollback_log.py",
    **{("docs/operations.md", opening): "tests/release/test_recipes.py"
       for opening in ["seen copy", "dht-sniffer", "seen run", "redis-cli"]},
    ("docs/tutorial.md", "dht-sniffer"): "tests/bindings/test_crawler_roles.py",
    ("docs/tutorial.md", "crawler.py: a second"): "tests/bindings/test_crawler.py",
    ("docs/tutorial.md", '{"hash"'): "tests/bindings/test_crawler.py",
    **{(page, opening): "tests/bindings/test_scrapy_history.py" for page, openings in {
        "docs/scrapy.md": ["SCHEDULER", "seen create 'redis://host#myspider", "SEEN_ADDRESS",
                           "seen queue list", "seen create 'redis://host#news", "import seen"],
        "docs/migration.md": ["seen create 'redis://host#myspider", "SEEN_ADDRESS"],
    }.items() for opening in openings},
    ("docs/python.md", "pip install"): "tests/bindings/test_wheel.py",
    **{(page, opening): "tests/bindings/test_pages.py" for page, openings in {
        "README.md": ["with seen", "try (Filter"],
        "README.zh-CN.md": ["with seen", "try (Filter"],
        "docs/python.md": ["seen create", "import seen", "with crawl", "while True",
                           "crawl.set_queue_policy", "for entry in", "b'gone'", "import asyncio"],
        "docs/java.md": ["seen create", "import seen", "crawl.setQueuePolicy", "gone",
                         "RedisBloomFilter"],
        "docs/tutorial.md": ["export PATH", "seen top", "seen copy crawl", "seen copy 'redis"],
    }.items() for opening in openings},
}
NOT_RUN = {
    ("docs/architecture.md", "cli, serve"): "a diagram",
    ("docs/command.md", "seen COMMAND"): "a synopsis",
    ("docs/java.md", "cmake"): "it changes Maven's repository",
    ("docs/install.md", "sudo apt-get install cmake"): "it changes the system",
    ("docs/install.md", "sudo apt-get install dpkg-dev"): "it changes the system",
    ("docs/install.md", "sudo cmake --install"): "it changes the system",
}
TIMED_PAGE = "docs/benchmarks.md"
RUN_HERE = []

A, B, C, D = hashes(4)


def example(*places):
    """Gives the test the `code` of each (page, opening words), and counts that block as run."""
    RUN_HERE.extend(places)
    return pytest.mark.parametrize("code", places, indirect=True, ids=lambda place: place[0])


@pytest.fixture
def code(request):
    return pages.block(*request.param)


@pytest.fixture
def shell(tmp_path, fleet):
    return Shell(tmp_path, fleet.server())


@pytest.fixture
def crawl(shell):
    """What 'redis://host#crawl' stands for."""
    return shell.server.url("crawl")


@pytest.mark.parametrize("line", [
    "seen info redis://other", "seen info redis://host.example", "seen info redis://host:6379",
    "seen info redis://host,host2", "seen info rediss://host", "seen info unix:///socket",
    "redis-cli PING", "redis-cli -p 6390 -h other PING", "seen serve f --listen other:1"])
def test_an_example_with_a_host_left_over_is_refused(line):
    with pytest.raises(AssertionError, match="a host is left"):
        localise(line + "\n", f"{HOST}:1", 2)


@example(("README.md", "seen create"), ("README.zh-CN.md", "seen create"))
def test_the_readme_fetches_each_torrent_once(code, shell):
    shell.write("heard.txt", A, B, A.upper())
    shell.write("later.txt", f"magnet:?xt=urn:btih:{B}", C, C)
    shell.write("urls.txt", "/a", "/b", "/a")
    shell(code)
    assert shell.read("fetched.txt") == [A, B, C]
    assert shell.read("new-urls.txt") == ["/a", "/b"]


@pytest.mark.unsanitized
@example(("docs/api.md", "#include"))
def test_the_c_example_prints_each_item_once(code, tmp_path):
    run(["cc", "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", "-x", "c", "-", f"-L{BUILD}",
         f"-Wl,-rpath,{BUILD}", "-lseen", "-o", tmp_path / "example"], input=code)
    assert run([tmp_path / "example"], cwd=tmp_path).lines == ["a", "b"]
    assert run([tmp_path / "example"], cwd=tmp_path).lines == []


@example(("docs/command.md", "seen claim"))
def test_claimed_lines_are_recorded_or_cool_down(code, shell, seen):
    shell.write("heard.txt", A, B, A)
    (shell.folder / "bin/fetch-metadata").write_text(f"#!/bin/sh\necho {A}\n")  # B fails
    shell(code)
    assert shell.read("mine.txt") == [A, B]
    assert seen("check", "crawl.seen", input=[A, B]).lines == [A]
    assert seen("claim", "crawl.seen", "--owner", "w1", input=[A, B, C]).lines == [C]


@example(("docs/command.md", "seen create pages.seen"))
def test_stale_lines_are_forgotten(code, shell, seen):
    shell.write("urls.txt", A, B)
    shell.write("stale.txt", B)
    shell(code)
    assert seen("check", "pages.seen", input=[A, B]).lines == [A]


@example(("docs/command.md", "dht-sniffer | seen run"))
def test_run_starts_one_job_for_each_unseen_line(code, shell, seen, crawl):
    seen("add", "--create", crawl, input=[A])
    shell.write("heard.txt", A, B, C, B)
    assert "2 done, 0 failed, 2 skipped" in shell(code).err
    assert sorted(shell.read("fetched.txt")) == sorted([B, C])


def without_times_and_sizes(text):
    return re.sub(r"\d{4}-\d\d-\d\dT[\d:]+Z|(?<=_ms=)\d+|(?<=_bytes=)\d+", "", text)


@example(*[("docs/command.md", opening)
           for opening in ["$ echo page", "$ seen queue set", "$ seen offer", "$ seen top"]])
def test_a_session_prints_what_the_page_shows(code, tmp_path, seen):
    """The sessions name no server, so they need no stand-ins."""
    assert "redis" not in code
    (tmp_path / "urls.txt").write_text("".join(f"https://example.com/{page}\n" for page in "aba"))
    if code.startswith("$ seen top"):
        seen("offer", "pages.seen", "urls.txt")
    session = ""
    for line in re.findall(r"(?m)^\$ (.*)", code):
        session += f"$ {line}\n" + run(["sh", "-c", f'PATH="$0:$PATH"; exec 2>&1; {line}', BUILD],
                                       cwd=tmp_path, status=None).out
    assert without_times_and_sizes(session) == without_times_and_sizes(code)


@example(("docs/queue.md", "seen queue set"))
def test_a_worker_fetches_what_was_offered(code, shell):
    shell.write("heard.txt", f"{A} peer:1", f"{B} peer:2", f"{B.upper()} peer:3")
    result = shell(code.replace("--queue", "--queue --drain"))
    assert sorted(map(str.lower, shell.read("fetched.txt"))) == sorted([A, B])
    assert result.lines[0].split() == ["order", "hottest"]


@example(("docs/growth.md", "seen create crawl.seen"))
def test_a_growing_filter_gets_its_bound(code, shell, seen):
    shell(code)
    made = info(seen, "crawl.seen")
    assert (made["capacity"], made["grows"], made["max_size"]) == (10**7, True, 2 * 10**9)


@example(("docs/growth.md", "seen create 'redis"))
def test_a_windowed_filter_gets_its_window(code, shell, seen, crawl):
    shell(code)
    assert info(seen, crawl)["window_ms"] == 30 * 86400 * 1000


@example(("docs/growth.md", "seen copy"))
def test_a_file_goes_to_redis_and_back(code, shell, seen):
    seen("add", "crawl.seen", input=[A])
    shell(code)
    assert seen("check", "backup.seen", input=[A, B]).lines == [A]


@example(("docs/mirrors.md", "seen create"))
def test_a_mirrored_filter_goes_to_a_file_and_back(code, shell, seen, crawl):
    shell(code)
    assert info(seen, crawl)["mirrored"] and info(seen, "backup.seen")["mirrored"]


@example(("docs/mirrors.md", "seen forget"))
def test_a_forgotten_line_is_new_again(code, shell, seen, crawl):
    seen("add", "--create", "--mirrored", crawl, input=[A, B])
    shell.write("changed-pages.txt", B)
    shell(code)
    assert seen("check", crawl, input=[A, B]).lines == [A]


@example(("docs/growth.md", "seen merge"))
def test_a_merge_gives_the_union(code, shell, seen, crawl):
    seen("add", "--create", crawl, input=[A])
    seen("add", "laptop.seen", input=[B])
    shell(code)
    assert seen("check", crawl, input=[A, B, C]).lines == [A, B]


@example(("docs/input.md", "seen dedup crawl.seen --field"))
def test_a_column_is_the_key(code, shell):
    shell.write("export.csv", "name,info_hash", f"one,{A}", f"again,{A}")
    shell.write("heard.txt", f"{A} peer:1", f"{B} peer:2", f"{B} peer:3")
    assert shell(code).lines == [f"{B} peer:2"]
    assert shell.read("new-rows.csv") == ["name,info_hash", f"one,{A}"]


@example(("docs/input.md", "seen dedup crawl.seen --json"))
def test_a_member_is_the_key(code, shell, tmp_path):
    lines = [json.dumps({"n": n, "torrent": {"infoHash": item}})
             for n, item in enumerate([A, B, A])]
    (tmp_path / "crawl.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode()))
    shell(code)
    assert shell.read("new.jsonl") == lines[:2]


@example(("docs/monitoring.md", "seen doctor"))
def test_a_filter_is_examined_and_measured(code, shell, seen, crawl):
    seen("add", "--create", crawl, input=[A, B])
    assert shell(code).out.startswith("fine    shards")
    assert 'seen_filter_items{filter="crawl"} 2' in shell.read("seen.prom")


JAVA_STEPS = ("OLD=", 'dht-sniffer | seen dedup "$OLD"', "seen create 'redis://:password")
RUN_HERE.extend(("docs/migration.md", opening) for opening in JAVA_STEPS)


def test_leaving_the_java_filter_fetches_nothing_twice(fleet, tmp_path, seen):
    shell = Shell(tmp_path, fleet.server(password="password"))
    shell.server.call("SETBIT", "redis:bloom:filter", 0, 1)
    shell.write("heard.txt", A, B, A)
    shell.write("later.txt", B, C, D, C)
    code = "".join(pages.block("docs/migration.md", opening) for opening in JAVA_STEPS)
    # A thousandth of the page's capacity, which would take gigabytes.
    assert "error rate" in shell(code.replace("--capacity 1G", "--capacity 1M")).out
    assert shell.read("fetched.txt") == [A, B, C, D]
    new = shell.server.url("crawl", auth=":password")
    assert seen("check", new, input=[A, B, C, D]).lines == [A, B, C, D]
    seen("fallback", new, "--remove")
    assert seen("check", new, input=[A, B, C, D]).lines == [B, C, D]


@example(("docs/migration.md", "seen add crawl.seen"))
def test_a_redis_hash_is_imported(code, shell, seen):
    shell.server.call("HSET", "fetched", A, 1, B.upper(), 1)
    shell(code)
    assert seen("check", "crawl.seen", input=[A, B, C]).lines == [A, B]


@pytest.fixture
def bloom_shell(tmp_path, seen):
    """Its 'redis://host' speaks BF.*, and has A and B in the filter `crawl`."""
    (tmp_path / "bloom").mkdir()
    seen("add", "bloom/crawl.seen", input=[A, B])
    endpoint = f"{HOST}:{free_port()}"
    read_until(seen.start("serve", "bloom", "--listen", endpoint).stderr, endpoint)
    return Shell(tmp_path, SimpleNamespace(endpoint=endpoint))


@example(("docs/migration.md", "BLOOM="))
def test_a_pipeline_leaves_redisbloom(code, bloom_shell, seen):
    bloom_shell.write("heard.txt", A, C, A, C)
    assert "1 of the 3 seen before" in bloom_shell(code).err
    assert bloom_shell.read("fetched.txt") == [C]
    seen("fallback", "crawl.seen", "--remove")
    assert seen("check", "crawl.seen", input=[A, B, C]).lines == [A, C]


@example(("docs/migration.md", "seen serve filters/ --fallback 'redis://host?layout=redisbloom"))
def test_clients_leave_redisbloom(code, bloom_shell, seen):
    bloom_shell.serve(code)
    assert bloom_shell(f"redis-cli -p 6390 BF.MADD crawl {A} {C}").lines == ["0", "1"]
    seen("fallback", "filters/crawl.seen", "--remove")
    assert seen("check", "filters/crawl.seen", input=[A, B, C]).lines == [A, C]


@example(("docs/migration.md", "seen create pages.seen"))
def test_a_stored_fallback_counts_until_it_is_removed(code, shell, seen):
    seen("add", "crawl.seen", input=["/a", "/b"])
    shell.write("urls.txt", "/a", "/c")
    assert shell(code).lines == ["/c"]
    assert seen("check", "pages.seen", input=["/a", "/b", "/c"]).lines == ["/a", "/c"]


@example(("docs/migration.md", "seen create compact.seen"))
def test_a_grown_filter_gives_way_to_a_compact_one(code, shell, seen):
    history = hashes(5000)
    seen("add", "crawl.seen", "--capacity", 100, "--grow", "--error-rate", "1e-9", input=history)
    shell.write("heard.txt", *history, "new")
    assert "5,000 of the 5,000" in shell(code.replace("30M", "1M")).err
    assert shell.read("fetched.txt") == ["new"]
    assert len(info(seen, "crawl.seen")["layers"]) > 5
    assert seen("check", "compact.seen", input=history).lines == history


@example(("docs/operations.md", "maxmemory-policy"))
def test_doctor_is_content_with_the_advised_settings(code, fleet, seen):
    address = fleet.server(*code.splitlines()).url()
    seen("create", address)
    findings = json.loads(seen("doctor", "--json", address).out)["findings"]
    severities = {each["topic"]: each["severity"] for each in findings}
    assert (severities["eviction"], severities["persistence"]) == ("fine", "fine")


RUN_HERE.append(("docs/paths.md", "+seen."))


@example(("docs/paths.md", "loadmodule"))
def test_the_module_loads_and_its_rules_allow_it(code, fleet, seen):
    server = fleet.server(code.replace("/path/to", str(BUILD)))
    server.call("ACL", "SETUSER", *MINIMAL_USER.split()[1:])
    address = server.url(query="path=module", auth="crawler:pw")
    seen("create", address, status=4)
    server.call("ACL", "SETUSER", "crawler", *pages.block("docs/paths.md", "+seen.").split())
    assert seen("dedup", "--create", address, input=[A, A]).lines == [A]
    assert seen("check", address, input=[A, B]).lines == [A]
    stats = server.info("commandstats")
    assert stats["cmdstat_seen.add"]["calls"] and stats["cmdstat_seen.check"]["calls"]


@example(("docs/serve.md", "seen serve"))
def test_serve_shares_its_filters_with_the_command(code, shell):
    background, rest = code.split("&", 1)
    _, *commands = rest.splitlines()
    shell.serve(background)
    for line in commands:
        assert shell(line).out.split() == line.split("#")[1].split()


@pytest.mark.parametrize("page", sorted(set(pages.PAGES) - {TIMED_PAGE}))
def test_every_example_is_accounted_for(page):
    known = [pages.block(*place) for place in (*RUN_HERE, *ELSEWHERE, *NOT_RUN) if place[0] == page]
    assert sorted(pages.blocks(page)) == sorted(known)


def test_what_covers_the_other_examples_exists():
    assert [file for file in ELSEWHERE.values() if not (ROOT / file).exists()] == []


@pytest.mark.parametrize("page", pages.PAGES)
def test_every_relative_link_resolves(page):
    for link in pages.links(page):
        if "://" not in link:
            path, _, anchor = link.partition("#")
            target = (ROOT / page).parent / path if path else ROOT / page
            assert target.exists(), link
            assert not anchor or anchor in pages.anchors(target), link


def test_the_readme_lists_every_page():
    assert {page for page in pages.PAGES if page.startswith("docs/")} <= set(
        pages.links("README.md"))


def options_in(text):
    return set(re.findall(r"(?<![\w-])(--[a-z][a-z-]*|-[a-zA-Z0])(?![\w-])", text))


# What the pages show of the options of cmake, cpack, pkg-config, java, mysql, redis-cli, sh,
# scrapy and examples/crawler.
FOREIGN_OPTIONS = set("""-S -B --build --install --prefix --cflags --libs --batch --raw --quick
                         --skip-column-names --target --enable-native-access --sample
                         -e -p -c -n -o -O -s --peers --folder""".split())


def test_the_help_and_the_manual_have_the_same_commands_and_options(seen):
    table = re.search(r"(?s)Commands:(.*?)\n\n", seen("--help").out)[1]
    commands = re.findall(r"(?m)^  (\w+(?: \w+)?)  ", table)
    reference = pages.read("docs/command.md")
    listed = re.findall(r"(?m)^\| `([a-z]+(?: [a-z]+)?)", reference.split("| Exit status")[0])
    assert set(listed) == set(commands)
    offered = set()
    for command in commands:
        rows = re.findall(r"(?m)^  (?:-\w,|   ) --[\w-]+", seen(*command.split(), "--help").out)
        options = options_in("\n".join(rows))
        page = reference + pages.read("docs/serve.md") * (command == "serve")
        assert options - options_in(page) == set(), command
        offered |= options
    for page in set(pages.PAGES) - {TIMED_PAGE}:
        assert options_in(pages.read(page)) - FOREIGN_OPTIONS - offered == set(), page
