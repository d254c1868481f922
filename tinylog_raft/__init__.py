"""tinylog: a replicated log. Only the names exported here are public."""
