"""What the drivers of workflow engines share: schemas from signatures, bindings of questions, and the channel."""
