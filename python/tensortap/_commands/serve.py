"""Shows runs in a web browser, live or ended."""

import ipaddress
import json
from contextlib import suppress

from tensortap._reading import Reader
from tensortap._terminal import DONE, Parser, note, whole_number
from tensortap._views.extras import require


def main(argv: list[str]) -> int:
    parser = Parser("serve", __doc__)
    add = parser.add_argument
    add("runs", metavar="RUN", nargs="+", help="a run's folder; the curves of several are overlaid")
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=whole_number(0, 65535), default=6116, help="default: 6116; 0 takes any")
    add(
        "--allow-host",
        metavar="NAME",
        action="append",
        default=[],
        help="another host name that browsers use for this server, such as a proxy's",
    )
    add("--json", action="store_true", help="report the URL in JSON")
    options = parser.parse_args(argv)
    readers = [Reader(run) for run in options.runs]
    require("`serve`", "dashboard")
    from tensortap._views.web.server import listen, serve

    with listen(options.host, options.port) as listener, suppress(KeyboardInterrupt):
        address, port = listener.getsockname()[:2]
        if not ipaddress.ip_address(address).is_loopback:
            note("there is no password: whoever can reach this address can read the runs.")
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}/"
        said = json.dumps({"url": url}) if options.json else f"Open {url} (Ctrl+C stops the server)"
        print(said, flush=True)
        serve(readers, listener, [options.host, *options.allow_host])
    return DONE
