"""What both pages that call the endpoint begin with."""

from typing import Any
from urllib.parse import urlsplit

import streamlit as st

from dashboards import widgets
from dashboards.client import Client, Refused, Unreachable
from flows.ports import names_loopback


def served_models(client: Client) -> list[dict[str, Any]]:
    """Empty, after saying what to do, if there is no endpoint to call."""
    try:
        return client.models()
    except Refused as error:
        widgets.say(str(error), "caution")
    except Unreachable:
        widgets.say(f"No endpoint answers at {client.url}. Start one with this command:", "answer")
        port = ["--port", str(urlsplit(client.url).port or 80)] * names_loopback(client.url)
        st.code(widgets.command("serve", *port), language=None)
        st.caption("For one that runs elsewhere, start the dashboard with `--endpoint URL`.")
    return []
