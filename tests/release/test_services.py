"""What the Debian package has for running unattended."""
import json
import re
import shlex

import pytest
import redis

from support import process
from support.command import read_until
from support.process import BUILD, ROOT, run
from support.servers import HOST

pytestmark = pytest.mark.unsanitized

RULES = ROOT / "packaging" / "alerts.yml"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """The package's files."""
    folder = tmp_path_factory.mktemp("deb")
    run(["cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder], timeout=100)
    run(["dpkg-deb", "--raw-extract", *folder.glob("*.deb"), folder / "root"])
    process.end_children()
    return folder / "root"


def unit(root, name):
    return (root / "lib/systemd/system" / name).read_text().replace("=/usr/", f"={root}/usr/")


def start_as_systemd_would(text, tmp_path, **settings):
    variables = dict(word.split("=", 1)
                     for word in re.search(r"(?m)^Environment=(.*)", text)[1].split()) | settings
    words = []
    for word in re.search(r"(?m)^ExecStart=(.*)", text)[1].split():
        words += ([variables[word[2:-1]]] if word.startswith("${") else
                  shlex.split(variables[word[1:]]) if word.startswith("$") else [word])
    return process.start(words, cwd=tmp_path)


def test_the_package_and_its_units(root, tmp_path, seen):
    assert (root / "usr/share/seen/alerts.yml").read_text() == RULES.read_text()
    (root / "etc").mkdir()
    run(["unshare", "--map-root-user", "systemd-sysusers", f"--root={root}", "seen.conf"])
    assert (root / "etc/passwd").read_text().startswith("seen:")
    assert "systemd-sysusers seen.conf" in (root / "DEBIAN/postinst").read_text()
    for name in ("seen-serve.service", "seen-worker@.service"):
        file = tmp_path / name.replace("@", "@crawl")
        file.write_text(unit(root, name))
        result = run(["systemd-analyze", "verify", "--man=no", file])
        assert "seen-" not in result.out + result.err
        run(["systemd-analyze", "security", "--offline=true", "--threshold=25", file])

    seen("offer", "crawl.seen", input=["a b"])
    server = start_as_systemd_would(unit(root, "seen-serve.service"), tmp_path, SEEN_STORE=".",
                                    SEEN_METRICS=f"{HOST}:0", SEEN_OPTIONS="--listen ./socket")
    read_until(server.stderr, "listening on")
    with redis.Redis(unix_socket_path=str(tmp_path / "socket")) as client:
        assert client.bf().add("crawl", "b") == 1
        with pytest.raises(redis.ResponseError, match="not found"):
            client.bf().add("lost", "b")
    worker = start_as_systemd_would(unit(root, "seen-worker@.service"), tmp_path,
                                    SEEN_ADDRESS="crawl.seen", SEEN_COMMAND="echo fetched {}")
    assert read_until(worker.stdout, "\n") == "fetched a b\n"


def queue(idle="0+60x60", waiting="9x60", running="0x60"):
    """By default, the series of a queue that nobody drains."""
    return {'seen_queue_idle_seconds{filter="f"}': idle,
            'seen_queue_entries{filter="f",state="waiting"}': waiting,
            'seen_queue_entries{filter="f",state="running"}': running}


@pytest.mark.parametrize("alert, sound, unsound", [
    ("SeenStoreDown", {"seen_store_up": "1 0 1x60"}, {"seen_store_up": "1x50 0x10"}),
    ("SeenStoreDown", {'up{job="other"}': "0x60"}, {'up{job="seen"}': "0x60"}),
    ("SeenFilterUnreadable", {"seen_filter_up": "1x60"}, {"seen_filter_up": "0x60"}),
    ("SeenFilterFullSoon", {"seen_filter_items": "800x60", "seen_filter_room_items": "200x60"},
     {"seen_filter_items": "950x60", "seen_filter_room_items": "50x60"}),
    ("SeenFilterFullSoon", {"seen_filter_items": "0+1x60", "seen_filter_room_items": "2000-1x60"},
     {"seen_filter_items": "0+1x60", "seen_filter_room_items": "1000-1x60"}),
    ("SeenRollback", {"seen_rollbacks_total": "1x30 0x30"}, {"seen_rollbacks_total": "0x50 1x10"}),
    ("SeenQueueStuck", {"seen_queue_oldest_wait_seconds": "800x60"},
     {"seen_queue_oldest_wait_seconds": "0+60x60"}),
    ("SeenQueueStuck", {"seen_queue_oldest_wait_seconds": "0+60x60", "seen_queue_hottest": "1x60"},
     {"seen_queue_oldest_wait_seconds": "0+60x60", "seen_queue_hottest": "0x60"}),
    ("SeenRollback", {"seen_queue_rollbacks_total": "1x60"},
     {"seen_queue_rollbacks_total": "0x50 1x10"}),
    ("SeenOffersLost", {"seen_offers_lost_total": "7x60"}, {"seen_offers_lost_total": "0x50 7x10"}),
    ("SeenQueueFull", {"seen_queue_refused_total": "0+1x30 30x30"},
     {"seen_queue_refused_total": "0x55 1x5"}),
    ("SeenQueueUndrained", queue(idle="5x60"), queue()),
    ("SeenQueueUndrained", queue(waiting="0x57 9x3"), queue()),
    ("SeenQueueUndrained", queue(running="4x60"), queue()),
    ("SeenQueueOnlyDrops",
     {"seen_queue_dropped_total": "0+9x60", "seen_queue_done_total": "0+1x60"},
     {"seen_queue_dropped_total": "0+9x60", "seen_queue_done_total": "5x60"})])
def test_an_alert_fires_when_it_should(tmp_path, alert, sound, unsound):
    def case(series, firing):
        return {"interval": "1m",
                "input_series": [{"series": name, "values": values}
                                 for name, values in series.items()],
                "promql_expr_test": [{
                    "expr": 'count by (alertname) (ALERTS{alertstate="firing"})',
                    "eval_time": "59m",
                    "exp_samples": [{"labels": f'{{alertname="{alert}"}}', "value": 1}] * firing}]}

    (tmp_path / "tests").write_text(json.dumps(
        {"rule_files": [str(RULES)], "tests": [case(sound, False), case(unsound, True)]}))
    run(["promtool", "test", "rules", tmp_path / "tests"])
