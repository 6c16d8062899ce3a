"""The lasting record of a task's approvals, which their approvers, `tasks show` and the export all read.

An approval is a question in the task's status, whether an action, an agent's tool, remote work or a budget asked it. So
the commit that changes the status also stores a *note* for each approval that opened or closed. The decision is not
copied, since it is in the task's mail. The journal cannot replace the notes, because its old statuses are dropped.

A parent shows its child's approval, and has notes of its own for it. A decision can be sent to either task, and the one
that counts is the one that reaches the child. So a reader follows the parent's note to the child, if that still exists.

`notes.py` defines what is stored, and `history.py` reads it. `ctx/approvals.py` is what the task's function calls.
"""
