"""Schedules: tasks that the clock starts.

A schedule is declared in code, and has one row, which says how far it has got. The row is an errand that comes due at
the next tick. A tick is first *chosen*, in a commit of its own, and then admitted under an idempotency key. Whoever
finds a chosen tick after a crash admits it again, and gets the same task. Retention keeps that task until the row has
moved on, since its idempotency key would go with it.

The row names the declaration that is in force by its digest, and only workers that have that one attend to it. The
others keep asking whether anybody still does, by making the row due. If nobody comes, they put their own declaration
in its place or, if they have none, remove the row.

`declaration.py` has what the app says, `rows.py` what is stored, `ticker.py` the errand and `keeper.py` the rest.
"""
