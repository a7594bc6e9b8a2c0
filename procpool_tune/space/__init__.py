"""Search spaces: how users write them, how they are stored, and how they give configs.

A user writes a space with the functions of `distributions`. `describe` checks it and turns it into
a description, which is JSON and goes in the journal. `space` parses a description into a tree,
whose varying entries are the `dimensions` that a searcher moves along. A point gives each dimension
a value, and the tree builds a config from a point. `mapping` goes the other way, from a config to a
point.

Workers import this package, so it does no I/O and has only light imports.
"""
