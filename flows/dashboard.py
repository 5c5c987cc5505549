"""`card dashboard`: Streamlit on loopback, calling nothing."""

import os
from importlib.resources import files
from unittest.mock import patch

from flows.ports import LOOPBACK, LOOPBACK_NAMES, require_free
from flows.workspace import Workspace


def show_dashboard(workspace: Workspace, port: int) -> None:
    require_free(port)
    from streamlit import net_util
    from streamlit.web import bootstrap

    os.environ["CARD_WORKSPACE"] = str(workspace.root)
    options = {
        "server.address": LOOPBACK,
        "server.port": port,
        "server.headless": True,
        "server.allowedHosts": LOOPBACK_NAMES,
        "server.fileWatcherType": "none",
        "browser.gatherUsageStats": False,
        "client.toolbarMode": "viewer",
        "global.developmentMode": False,
    }
    bootstrap.load_config_options(options)
    # To judge a WebSocket from a foreign origin, Streamlit would ask the internet for this machine's addresses.
    with patch.multiple(net_util, get_external_ip=lambda: None, get_internal_ip=lambda: None):
        bootstrap.run(str(files("dashboards") / "app.py"), False, [], options)
