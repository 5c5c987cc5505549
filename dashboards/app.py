"""The script that Streamlit runs."""

import streamlit as st

from card.errors import UserError
from dashboards.views import trade_offs
from flows.workspace import Workspace

st.set_page_config(page_title="cardlab", layout="wide")
try:
    trade_offs.show(Workspace.at(None))
except UserError as error:
    st.error("A record cannot be read.")
    st.text(str(error))
