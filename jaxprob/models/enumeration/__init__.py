"""Sum a model's discrete unknowns out, by reading from its trace which terms each element touches.

The discrete elements fall into blocks, each a set of variables with the same outcomes. The model is
evaluated once, with a leading axis of outcomes wherever a value depends on a variable. Each such
axis has *variable ids*: for each element of the value, the variable whose outcomes the axis runs
over.

- `outcomes` and `domains` say what the variables are, and which values each can take.
- `variables` numbers them. `variable_ids` and `lookups` say how each primitive moves ids.
- `axes` follows them through the model, and `tables` evaluates the model with those axes.
- `order` finds a way to remove the blocks one by one, and `buckets` does the arithmetic for one.
- `elimination` runs them all: upwards for the sum, and downwards for draws and likelihoods.
- `search` enlarges the variables until all of that works, or else `refusals` says why it cannot.
- `plan` is what the rest of jaxprob sees.
"""
