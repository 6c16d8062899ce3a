"""`Limit`: a rate and a number at once, shared by all workers.

Each limit, or each key of one, has a row with its *tally*: who holds a permit, and when the last minute's tries began.
It changes by compare-and-set, at the `limiter` of any process. A permit is tied to its task's lease, so it needs no
renewing, and is taken back once that lease is gone.

A task that finds no room joins the limit's `line`, which is made of other rows, and waits for a signal as
`ctx.receive` does. Whoever makes room *calls* the next in line: a permit is set aside in the tally, and that one task
gets its signal. It then asks again. A run keeps nothing about this on record, since a replay simply asks again too.

Several limits are always taken in the same order, and a task that waits for one keeps only what comes before it.
So no tasks can wait for each other in a circle.
"""
