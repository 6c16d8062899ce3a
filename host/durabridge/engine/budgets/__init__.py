"""Budgets and usage: what steps report, where it is added up, and what is refused at a cap.

What a task has used is a total in its own header. The commits of its run write it, so it is exact, and a replay adds
nothing to it. No commit spans two rows, so the totals that tasks share are copies. They are kept in *accounts*: one
for each tenant, and one for each task that has a budget, which its descendants share.

A task *posts* its whole committed total to its accounts, never a difference. An account has an *entry* for the task,
which says how much of that total it has counted and what the task has reserved. A posting that comes twice, or late,
therefore does no harm.

The run posts after each commit that adds usage. The commit that ends a run, or takes it from a dead worker, leaves an
errand that posts once more. That errand then stores the total in its own row, as *settled*, and the accounts drop
their entries. An account that has no entry for a task has counted exactly its settled total. So an account's size
depends on the number of running tasks, and not on those that wait or have ended.

    model.py            what a task stores
    accounts.py         the rules of an account
    account_store.py    reading and committing accounts, and the errand
    meter.py            a run's side
    gate.py, nested.py  a step's side, and that of a step inside a step
    reports.py          what owners and operators see
"""
