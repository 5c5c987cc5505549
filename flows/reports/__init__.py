"""A study's trade-off in words and as a chart. The dashboard and `card show --html` both draw on these."""
