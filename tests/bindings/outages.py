"""Ways to break the store under a binding's call."""
import threading

from support.process import at_test_end

TIMEOUT = 0.5


def lose_reply(proxy, stay_down=True):
    """The next write of bits runs, and its reply is lost. The address needs path=plain."""
    return proxy.cut("before", on="BITFIELD", stay_down=stay_down)


def roll_back(server):
    """Restarts the server from its last snapshot."""
    server.kill()
    server.start()


def in_background(work, *arguments):
    thread = threading.Thread(target=work, args=arguments)
    thread.start()
    at_test_end(thread.join)
