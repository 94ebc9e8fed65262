"""A gate that stops when it knows. docs/gate-proof.md has the proof that these modules follow.

It bounds the *robust share*: the share of inputs whose label has a vote rate above the one that a radius needs.

| Module | Holds |
|---|---|
| `schedule` | The rules of one gate, as its result records them |
| `soundness` | The check that a schedule keeps its confidence |
| `evidence` | The bounds and the verdict that counts give under a schedule |
| `design` | Today's choice of a schedule, and of the inputs to visit next. No choice here can make a verdict false |
"""
