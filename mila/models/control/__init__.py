"""`ops.cond`, `ops.scan` and their kin in a functional model.

Each function that such an op is given runs once, on symbols. The calls that it makes become an inner model, and one
`ControlFlow` layer holds those models and gives them to the op in the functions' place.
"""
