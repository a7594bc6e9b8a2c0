"""Workers on a Ray cluster. Only `options` can be imported without Ray."""
