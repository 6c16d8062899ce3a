"""The lasting record of a task's approvals, which their approvers, `tasks show` and the export all read.

An approval is a question in the task's status, whatever made it: an action, an agent's tool, remote work or a budget.
So the commit that changes the status also notes each approval that came or went. The decision is not copied, since it
is in the task's mail. The journal would not do in place of the notes, because its old statuses are dropped.

A parent shows its child's approval, and has notes of its own for it. Either task can take a decision, and the one that
counts is the one that reaches the child. So a reader follows the parent's note to the child, while that is there.

`notes.py` has what is stored, and `history.py` reads it. `ctx/approvals.py` is the function's side.
"""
