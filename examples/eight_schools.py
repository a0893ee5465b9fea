"""How much does coaching raise test scores? Eight schools, partially pooled (Rubin, 1981)."""

import jax

import jaxprob as jp

EFFECT = [28, 8, -3, 7, -1, 1, 18, 12]
STANDARD_ERROR = [15, 10, 16, 11, 9, 11, 10, 18]


@jp.model
def schools(site, sigma):
    mu = site("mu", jp.Normal(0, 5))
    tau = site("tau", jp.HalfCauchy(5))
    theta = site("theta", jp.Normal(mu, tau), shape=(8,), dims=("school",))
    site("y", jp.Normal(theta, sigma), dims=("school",))


def main():
    posterior = jp.condition(schools(STANDARD_ERROR), y=EFFECT)
    run = jp.nuts(posterior, jax.random.key(0))
    print(run.summary())


if __name__ == "__main__":
    main()
