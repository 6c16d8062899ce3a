"""Child tasks: how a parent and its children affect each other, though no commit spans two tasks.

A commit of one task leaves an *effect* for the other: a row that a worker handles as an errand. An effect only says
which tasks to look at. Its handler reads their current state and updates the other task to match, so effects may come
twice, late or in any order.

    StartChild      parent to child    create the child, or cancel it
    Forward         parent to child    pass on an answer
    StopChildren    parent to all      cancel them
    TellParent      child to parent    report open questions, or how the child ended

A child's key is derived from its parent's and the name of the call, so it can be created only once. The parent counts
the children whose end it has not heard of, and cannot end while there is one. It holds no slot while it waits for
them.

`records.py` has what is stored, `relay.py` what a report does to the parent, and `handler.py` the errands.
`ctx/children.py` is the function's side.
"""
