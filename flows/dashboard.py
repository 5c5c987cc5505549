"""`card dashboard`: Streamlit behind our own gate, calling nothing but the endpoint that it is given."""

import gc
import os
import re
from contextlib import suppress
from importlib import import_module
from importlib.resources import files
from unittest.mock import patch

from card.errors import UserError
from flows.dashboard_gate import PASSWORD_VARIABLE, Gate
from flows.ports import is_loopback, require_free
from flows.reports.style import BLUE, SKY
from flows.workspace import Workspace

ENDPOINT_VARIABLE = "CARD_ENDPOINT"
# It lies above this layer, so it is launched by name and never imported.
_PACKAGE = "dashboards"
# Seconds of importing, which no visitor should wait for.
_PRELOADED = "pandas", "scipy.special", "requests", "card.objectives.card"


def show_dashboard(workspace: Workspace, host: str, port: int, base_path: str, endpoint: str) -> None:
    password = os.environ.get(PASSWORD_VARIABLE, "").strip()
    if not is_loopback(host) and not password:
        raise UserError(f"--host {host} is open to other machines, so it needs a password. Set {PASSWORD_VARIABLE}.")
    if not re.fullmatch(r"https?://[^\s/@?#]+(/[^\s?#]*)?", endpoint):
        raise UserError("--endpoint must be like http://127.0.0.1:8000. A key for it goes in CARD_API_KEY.")
    if not re.fullmatch(r"[\w/.-]*", base_path, re.ASCII):
        raise UserError("--base-path must be like /cardlab.")
    require_free(port, host)
    import streamlit
    from starlette.middleware import Middleware
    from streamlit import net_util

    for module in _PRELOADED:
        import_module(module)
    # Or reading a large study would walk all their objects again and again.
    gc.freeze()
    import_module(f"{_PACKAGE}.records").warm(workspace)
    os.environ |= {"CARD_WORKSPACE": str(workspace.root), ENDPOINT_VARIABLE: endpoint.rstrip("/").removesuffix("/v1")}
    options = {
        "server.address": host,
        "server.port": port,
        "server.baseUrlPath": base_path.strip("/"),
        "server.headless": True,
        "server.fileWatcherType": "none",
        "browser.gatherUsageStats": False,
        "client.toolbarMode": "viewer",
        "client.showErrorLinks": False,
        "global.developmentMode": False,
        "runner.magicEnabled": False,
        # A full collection after each click would walk every cached trial.
        "runner.postScriptGC": False,
        "theme.light.primaryColor": BLUE,
        "theme.dark.primaryColor": SKY,
    }
    app = streamlit.App(str(files(_PACKAGE) / "app.py"), middleware=[Middleware(Gate, password)])
    # To judge a WebSocket from a foreign origin, Streamlit would ask the internet for this machine's addresses.
    offline = patch.multiple(net_util, get_external_ip=lambda: None, get_internal_ip=lambda: None)
    with offline, suppress(KeyboardInterrupt):
        app.run(config=options)
