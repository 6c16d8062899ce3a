"""`Limit`: a rate, and a number of calls at once, that all workers share.

Each limit, or each key of a keyed one, has a row with its *tally*: who holds a permit, and when the last minute's
tries began. Any process may change it by compare-and-set, through its `Limiter` for that row. A permit is tied to its
task's lease, so it needs no renewing, and it is taken back once that lease is gone.

A task that finds no room joins the limit's *line*, which is made of other rows, and waits for a signal as
`ctx.receive` does. Whoever makes room *calls* the next task in line: it sets a permit aside in the tally, and signals
that one task, which then asks again. A run records none of this, since a replay simply asks again too.

Several limits are always taken in the same order, and a task that waits for one keeps only those that come before it.
This rules out deadlock.

    limit.py               what users declare
    tally.py, line.py      what is stored
    limiter.py, audit.py   a process's side
    permits.py             a run's side
    waiting.py, nested.py  a step's side, and that of a step inside a step
    tasks.py               limits on whole tasks
"""
