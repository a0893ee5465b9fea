"""`jp.fit`."""
