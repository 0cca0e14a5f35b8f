"""Shows runs in a web browser, live or ended."""

import ipaddress
import json
import secrets
from contextlib import suppress
from urllib.parse import urlencode

from tensortap._extras import require
from tensortap._terminal import DONE, Parser, note, whole_number


def main(argv: list[str]) -> int:
    parser = Parser("serve", __doc__)
    add = parser.add_argument
    add("runs", metavar="RUN", nargs="+", help="a run, or a folder of runs, new ones included")
    add("--host", default="127.0.0.1", help="the address to listen on (default: 127.0.0.1)")
    add("--port", type=whole_number(0, 65535), default=6116, help="default: 6116; 0 takes any")
    add(
        "--allow-host",
        metavar="NAME",
        action="append",
        default=[],
        help="another host name that browsers use for this server, such as a proxy's",
    )
    secret = parser.add_mutually_exclusive_group()
    secret.add_argument("--token", help="what a browser has to give (default: a random one)")
    secret.add_argument("--no-token", action="store_true", help="let whoever can connect read")
    add("--json", action="store_true", help="report the URL in JSON")
    options = parser.parse_args(argv)
    if options.token == "" or not (options.token or "").isprintable():
        parser.error("--token is empty or not printable. For none, use --no-token")
    token = None if options.no_token else options.token or secrets.token_urlsafe(24)
    require("`serve`", "dashboard")
    from tensortap._views.web.runs import Runs
    from tensortap._views.web.server import listen, serve

    runs = Runs(options.runs)
    with listen(options.host, options.port) as listener, suppress(KeyboardInterrupt):
        address, port = listener.getsockname()[:2]
        if token is None and not ipaddress.ip_address(address).is_loopback:
            note("there is no token: whoever can reach this address can read the runs.")
        url = f"http://{f'[{address}]' if ':' in address else address}:{port}/"
        url += f"?{urlencode({'token': token})}" if token else ""
        said = json.dumps({"url": url}) if options.json else f"Open {url} (Ctrl+C stops the server)"
        print(said, flush=True)
        serve(runs, listener, [options.host, *options.allow_host], token)
    return DONE
