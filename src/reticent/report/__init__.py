"""Plots, drawn without a display and without Matplotlib's global state, and the HTML page."""
