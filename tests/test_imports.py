import subprocess
import sys

import pytest

import jaxprob as jp


def test_every_public_name_exists_and_no_other():
    assert all(getattr(jp, name) is not None for name in dir(jp)) and "nuts" in jp.__all__
    with pytest.raises(AttributeError, match="Gaussian"):
        _ = jp.Gaussian


@pytest.mark.parametrize("name", ["bijectors", "constraints", "kl_divergence", "mcmc"])
def test_any_name_can_be_the_first_and_be_used_under_jit(name):
    program = (
        "import sys, jax, jaxprob as jp; assert 'jaxprob.distributions' not in sys.modules\n"
        f"with jax.checking_leaks(): jax.eval_shape(lambda x: jp.{name} and jp.Chi2(x).mean(), 1.)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
