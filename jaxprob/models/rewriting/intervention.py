"""A site that has been set to a constant."""

from jax import Array

from jaxprob.models.protocol import Given, Rule


class Intervention(Rule):
    value: Array  # in the site's shape

    def before_run(self, name: str, given: dict[str, Given]) -> dict[str, Given]:
        return {name: Given(constant=self.value)}
