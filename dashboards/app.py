"""The script that Streamlit runs."""

import streamlit as st

from dashboards import address, records, widgets
from dashboards.views import comparisons, endpoint, parameters, playground, runs, studies, trade_offs
from flows.workspace import Workspace

st.set_page_config(layout="wide")
widgets.apply_style()
shelf = records.Shelf(Workspace.at(None))
page = st.navigation(
    [
        st.Page(lambda: trade_offs.show(shelf), title="Trade-offs", url_path="trade-offs", default=True),
        st.Page(lambda: studies.show(shelf), title="Studies", url_path="studies"),
        st.Page(lambda: parameters.show(shelf), title="Parameters", url_path="parameters"),
        st.Page(lambda: comparisons.show(shelf), title="Comparisons", url_path="comparisons"),
        st.Page(lambda: runs.show(shelf), title="Runs", url_path="runs"),
        st.Page(playground.show, title="Playground", url_path="playground"),
        st.Page(endpoint.show, title="Endpoint", url_path="endpoint"),
    ],
    position="top",
)
st.set_page_config(page_title=f"{page.title} · cardlab")
notices = st.container()
address.begin(page.title)
page.run()
address.publish()
with notices:
    widgets.name_damage(shelf.damaged)
widgets.keep_fresh(shelf)
