"""Pictures and tables of a run: the dashboard, the terminal view and the notebook views."""
