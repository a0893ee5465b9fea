"""`jp.vi`."""

from jaxprob.core import moved

__getattr__ = moved.old_names(__name__)
