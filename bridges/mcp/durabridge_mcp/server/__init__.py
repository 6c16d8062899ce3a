"""How MCP clients come in. Start with `plugin.py`, and then `extension.py`."""
