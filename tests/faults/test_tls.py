"""TLS verifies the certificate and the host's name unless told not to."""
import pytest

from support.certificates import Certificates
from support.library import SHORT_MS, Handle, Status, assert_works, fails
from support.servers import make_url


@pytest.fixture(scope="module")
def secure(shared_fleet, certificates):
    return shared_fleet.server(tls=certificates)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_a_custom_authority_is_trusted(secure, certificates, name, host):
    assert_works(Handle().create(make_url(
        "rediss", f"{host}:{secure.port}", name, f"cacert={certificates.ca}")))


def test_a_final_dot_is_no_part_of_the_name(secure, certificates, name):
    trust = f"cacert={certificates.ca}"
    assert_works(Handle().create(secure.url(name, f"{trust}&sni=localhost.")))
    for wrong in ("other.test.", "localhost..", "."):
        with fails(Status.DENIED, naming="certificate"):
            Handle().open(secure.url(name, f"{trust}&sni={wrong}"))


def test_an_unknown_authority_is_refused(secure, name, tmp_path):
    for query in ("", f"cacert={Certificates(tmp_path).ca}"):
        with fails(Status.DENIED, naming="certificate"):
            Handle().create(secure.url(name, query))
    assert_works(Handle().create(secure.url(name, "verify=no")))


def test_a_certificate_for_another_name_is_refused(fleet, tmp_path):
    other = Certificates(tmp_path, "DNS:other.test")
    server, trust = fleet.server(tls=other), f"cacert={other.ca}"
    for host in ("127.0.0.1", "localhost"):
        with fails(Status.DENIED, naming="mismatch|name"):
            Handle().create(
                make_url("rediss", f"{host}:{server.port}", query=trust))
    assert_works(Handle().create(server.url(query=f"{trust}&sni=other.test")))


def test_a_client_certificate_is_sent_when_given(fleet, certificates):
    server = fleet.server("tls-auth-clients yes", tls=certificates)
    trust = f"cacert={certificates.ca}"
    with fails(Status.DENIED, naming="certificate"):
        Handle().create(server.url(query=trust))
    assert_works(Handle().create(server.url(
        query=f"{trust}&cert={certificates.cert}&key={certificates.key}")))


def test_a_missing_file_is_named(secure):
    with fails(Status.ARGUMENT, naming="absent.pem"):
        Handle().open(secure.url(query="cacert=absent.pem"))


def test_the_wrong_scheme_ends_in_time(secure, server):
    for scheme, peer in (("redis", secure), ("rediss", server)):
        with fails(Status.UNAVAILABLE, naming=peer.endpoint):
            Handle().open(make_url(scheme, peer.endpoint), timeout_ms=SHORT_MS)


def test_a_restart_raises_no_sigpipe(fleet, certificates):
    server = fleet.server(tls=certificates)
    handle = Handle().create(server.url(query=f"cacert={certificates.ca}"))
    server.restart()
    assert_works(handle)
    server.kill()
    handle.close()
