"""Pure Hamiltonian kernels, for a sampling loop of your own."""

from jaxprob.mcmc._integrator import Info
from jaxprob.mcmc._kernels import State, init, step

__all__ = ["Info", "State", "init", "step"]
