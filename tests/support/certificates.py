"""A throwaway certificate authority."""
from support.process import run


class Certificates:
    """`ca`, and a `cert` and `key` good for servers and clients alike."""

    def __init__(self, folder, names="IP:127.0.0.1,DNS:localhost"):
        folder.mkdir(exist_ok=True)
        self.ca = folder / "ca.pem"
        self.cert = folder / "cert.pem"
        self.key = folder / "key.pem"
        request = ["openssl", "req", "-x509", "-days", 2, "-nodes", "-newkey",
                   "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]
        run([*request, "-subj", "/CN=test authority", "-keyout", "ca.key",
             "-out", self.ca], cwd=folder)
        run([*request, "-subj", "/CN=test peer", "-CA", self.ca, "-CAkey",
             "ca.key", "-addext", f"subjectAltName={names}", "-addext",
             "basicConstraints=CA:FALSE", "-keyout", self.key,
             "-out", self.cert], cwd=folder)

    def options(self, port):
        """Lines of redis.conf. Add "tls-auth-clients yes" to ask for more."""
        return ["port 0", f"tls-port {port}", f'tls-ca-cert-file "{self.ca}"',
                f'tls-cert-file "{self.cert}"', f'tls-key-file "{self.key}"',
                "tls-auth-clients no", "tls-replication yes",
                "tls-cluster yes"]
