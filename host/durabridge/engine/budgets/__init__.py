"""Budgets and usage: what steps report, where it is added up, and what is refused at a cap.

What a task has used is a total in its own header. It is written by the commits of its run, so it is exact, and a
replay adds nothing to it. No commit spans two rows, so the totals that tasks share are copies. They are kept in
*accounts*: one for each tenant, and one for each task that has a budget, which its descendants share.

A task *posts* its committed total to its accounts, never a difference. An account has an *entry* for the task, which
says how much of that total it has counted and what the task has reserved. So a posting can come twice, or late.

The run posts after each commit that adds usage. The commit that ends a run, or takes it from a dead worker, leaves an
errand that posts once more. That errand then notes the total in its own row, as *settled*, and has the entries
dropped. Where an account has no entry for a task, it has counted just what is settled. An account therefore grows
with the tasks that are at work, and not with those that wait or have ended.

`model.py` has what a task stores, `accounts.py` the rules of an account, and `books.py` its reads and commits.
`meter.py` is a run's side, `gate.py` a step's, and `nested.py` that of a step inside a step.
`reports.py` is for owners and operators.
"""
