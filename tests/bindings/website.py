"""A website on a loopback port, which notes what was fetched."""
import http.server
import threading
from collections import Counter, namedtuple

from support.process import at_test_end
from support.servers import HOST

Reply = namedtuple("Reply", "body status headers", defaults=("", 200, {}))
Visit = namedtuple("Visit", "method path body headers status")


def links(*targets):
    return Reply("".join(f'<a href="/{target}">{target}</a>' for target in targets))


def redirect(target, status=302):
    return Reply("", status, {"Location": f"/{target}"})


def numbered(count):
    """Page n links to the next pages of a tree, and to six pages elsewhere. The first is "/"."""
    def answer(path):
        n = int(path[1:] or -1)
        return links(*(page for page in range(4 * n + 4, 4 * n + 8) if page < count),
                     *((n * step + 1) % count for step in (7, 31, 127, 499, 997, 4001)))
    return answer


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1  # so that a reply is one packet

    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.answer(self.path)
        self.server.visits.append(Visit(self.command, self.path, sent, self.headers,
                                        reply and reply.status))
        if reply is None:
            self.close_connection = True
            return
        body = reply.body.encode()
        self.send_response(reply.status)
        for name, value in {"Content-Type": "text/html", "Content-Length": len(body),
                            **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET

    def log_message(self, *_):
        pass


class Website(http.server.ThreadingHTTPServer):
    """`answer` gives the Reply for a path, or None to drop the connection."""

    request_queue_size = 128

    def __init__(self):
        super().__init__((HOST, 0), Handler)
        self.url = f"http://{HOST}:{self.server_port}/"
        self.visits = []
        self.answer = lambda path: Reply()
        threading.Thread(target=self.serve_forever, args=(0.02,)).start()
        at_test_end(self.server_close)
        at_test_end(self.shutdown)

    def serve(self, pages):
        """A list of replies is given in turn, and its last from then on."""
        def answer(path):
            reply = pages.get(path[1:], Reply())
            if isinstance(reply, list):
                return reply.pop(0) if len(reply) > 1 else reply[0]
            return reply
        self.answer = answer

    def fetched(self, status=200):
        """How often each page has been answered with that status, by its path with no slash."""
        return Counter(visit.path[1:] for visit in list(self.visits) if visit.status == status)

    def handle_error(self, request, client_address):
        """A spider that is killed resets its connections."""
