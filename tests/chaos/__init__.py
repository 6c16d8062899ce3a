"""Mixed clients against real processes that are killed, paused and starved of disk: `python -m tests.chaos --help`.

`workload` and `faults` draw what happens from the seed. `clients` carry the workload to the `app` that the `fleet`
runs. They and the `outside` world write down what they see in the `history`, and `checker` judges it.
"""
