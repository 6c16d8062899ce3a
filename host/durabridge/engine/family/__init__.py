"""Child tasks: how a parent and its children affect each other, though no commit spans two tasks.

A commit of one task leaves an *effect* for the other: a row that a worker attends to as an errand. An effect only says
where to look. Whoever attends to it reads how things stand now and brings the other task into line, so effects may come
twice, late or in any order.

    parent -> child    `StartChild` it, or cancel it     `Forward` an answer     `StopChildren` them all
    child -> parent    `TellParent` of its open questions, or of how it ended

A child's key follows from its parent's and the name of the call, so it can be created only once. The parent counts the
children that it has no final report of, and cannot end while there is one. It holds no slot while it waits for them.

`records.py` has what is stored, `relay.py` what a report does to the parent, and `attendant.py` the errands.
`ctx/children.py` is the function's side.
"""
