"""The Streamlit dashboard. It only reads the workspace."""
