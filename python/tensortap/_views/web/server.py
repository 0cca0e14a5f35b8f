"""Serves the page, the plotting library and the runs' data."""

import socket
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from tensortap._errors import BadValueError, Error
from tensortap._views.web import api
from tensortap._views.web.guard import Guard
from tensortap._views.web.questions import answer
from tensortap._views.web.runs import Runs


def _explain(_: Request, error: Exception) -> Response:
    status = 400 if isinstance(error, BadValueError) else 500
    return answer({"error": str(error) or "out of memory"}, status)


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise Error(
            f"cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}. "
            "Choose another with --host or --port; port 0 takes any free one."
        ) from error


def serve(runs: Runs, listener: socket.socket, hosts: Iterable[str], token: str | None) -> None:
    """Returns when it is interrupted."""
    library = StaticFiles(directory=str(files("plotly") / "package_data"))

    async def plotly(request: Request) -> Response:
        return await library.get_response("plotly.min.js", request.scope)

    routes = [
        *api.routes(runs),
        Route("/plotly.min.js", plotly),
        Mount("/", StaticFiles(directory=Path(__file__).parent / "static", html=True)),
    ]
    app = Starlette(routes=routes, exception_handlers={Error: _explain, MemoryError: _explain})
    config = uvicorn.Config(
        Guard(app, hosts, token),
        log_level="warning",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        timeout_graceful_shutdown=2,
    )
    uvicorn.Server(config).run([listener])
