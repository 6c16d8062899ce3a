"""How A2A clients come in. Start with `plugin.py`, and then `handler.py`."""
