"""A site that has been set to a constant."""

from typing import ClassVar

from jax import Array

from jaxprob.models.data.tags import Tags
from jaxprob.models.protocol import Given, Rule


class Intervention(Rule):
    value: Array  # in the site's shape

    _tags: ClassVar[Tags] = Tags()  # as an observation's

    def before_run(self, name: str, given: dict[str, Given]) -> dict[str, Given]:
        return {name: Given(constant=self.value)}
