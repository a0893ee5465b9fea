"""`jp.nuts`, `jp.hmc` and `jp.load`. docs/architecture.md says in which order to read."""
