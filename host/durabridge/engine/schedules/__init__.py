"""Schedules: tasks that the clock starts.

A schedule is declared in code, and has one row, which says how far it has got. The row is an errand that comes due at
the next tick. A tick is first *chosen*, in a commit of its own, and then admitted under an idempotency key. A worker
that finds a chosen tick after a crash admits it again, and gets the same task. Retention keeps that task until the
row has moved on, since removing it would remove its idempotency key too.

Workers may run different versions of the code. The row holds the digest of the declaration that is *in force*, and
only workers with that declaration handle it. The others test whether any such worker is left, by making the row due.
If nobody handles it, they replace the declaration with their own or, if they have none, remove the row.

`declaration.py` has what the app declares, `rows.py` what is stored, and `ticker.py` the errand. `reconciler.py`
creates, replaces and removes the rows.
"""
