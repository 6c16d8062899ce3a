"""The PostgreSQL store. `sql/tables.sql` opens with the design of its schema.

`store.py` turns each operation into a call of a routine in `sql/`. Writes go through `writer.py` and reads through
`reader.py`. Both queue their requests in `lanes.py`, which sends them in groups over a few sessions. A session
(`session.py`) connects on demand and enforces timeouts, and `wire.py` makes its calls to libpq.

Only `url.py` can be imported without the `postgres` extra.
"""
