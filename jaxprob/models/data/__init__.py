"""The one door by which users' data enters a model, with its names, labels, order and spacing."""
