"""References for the families that SciPy lacks, or gives in another form."""

import types

import numpy as np
from scipy import integrate, linalg, optimize, special, stats

SWITCHES = np.array([[0.9, 0.1], [0.3, 0.7]])


class Vectors:
    """What the tests need of a reference over vectors. Marginals are those of the elements."""

    def __init__(self, logpdf, rvs, entropy, marginals, **moments):
        self.logpdf, self.rvs, self.entropy, self.marginals = logpdf, rvs, entropy, marginals
        vars(self).update(moments)

    def mean(self):
        return [marginal.mean() for marginal in self.marginals]

    def var(self):
        return [marginal.var() for marginal in self.marginals]


def dirichlet(a):
    d = stats.dirichlet(a)
    return Vectors(
        lambda x: d.logpdf(x.T), d.rvs, d.entropy, [stats.beta(k, a.sum() - k) for k in a]
    )


def gaussian(loc, covariance):
    d = stats.multivariate_normal(loc, covariance)
    marginals = list(map(stats.norm, loc, np.sqrt(np.diag(covariance))))
    return Vectors(d.logpdf, d.rvs, d.entropy, marginals)


def one_hot(probs, count=1):
    d = stats.multinomial(count, probs / probs.sum())
    return Vectors(d.logpmf, d.rvs, d.entropy, [stats.binom(count, p) for p in probs / probs.sum()])


def categorical(weights):
    return stats.rv_discrete(values=(range(len(weights)), weights / weights.sum()))()


def mixture(weights, parts):
    class Mixed(stats.rv_continuous):
        def _pdf(self, x):
            return sum(w * part.pdf(x) for w, part in zip(weights, parts, strict=True))

        def _cdf(self, x):
            return sum(w * part.cdf(x) for w, part in zip(weights, parts, strict=True))

        def _sf(self, x):
            return sum(w * part.sf(x) for w, part in zip(weights, parts, strict=True))

        def _munp(self, n):
            return sum(w * part.moment(n) for w, part in zip(weights, parts, strict=True))

    return Mixed()()


def autoregression(phi, scale):
    """Three steps of x[t + 1] = phi x[t] + noise from x[0] ~ N(1, 2^2), seen with an error."""
    weights = np.tril(phi ** np.subtract.outer(range(3), range(3)).clip(0))
    covariance = weights @ np.diag([4, scale**2, scale**2]) @ weights.T + 0.25 * np.eye(3)
    return gaussian(weights[:, 0], covariance)


def two_regimes(probs, loc):
    """Two steps of a chain that starts from `probs`, as a mixture over its four paths."""
    joint = (probs / probs.sum())[:, None] * SWITCHES
    paths = [stats.multivariate_normal([a, b]) for a in loc for b in loc]

    def logpdf(x):
        return special.logsumexp([path.logpdf(x) for path in paths], 0, joint.reshape(4, 1))

    def rvs(size, random_state):
        chosen = random_state.choice(4, size, p=joint.ravel())
        return np.array([paths[k].rvs(random_state=random_state) for k in chosen])

    marginals = [mixture(joint.sum(axis), list(map(stats.norm, loc))) for axis in (1, 0)]
    return Vectors(logpdf, rvs, None, marginals)


def from_cdf(pdf, cdf, ppf, low, high):
    """SciPy finds the moments and the entropy by quadrature."""

    class Made(stats.rv_continuous):
        def _pdf(self, x):
            return pdf(x)

        def _cdf(self, x):
            return cdf(x)

        def _ppf(self, q):
            return ppf(q)

        def _munp(self, n):
            return integrate.quad(lambda x: x**n * pdf(x), low, high)[0]

    return Made(a=low, b=high)()


def half_t(df, scale):
    t = stats.t(df, 0, scale)
    return from_cdf(
        lambda x: 2 * t.pdf(x), lambda x: 2 * t.cdf(x) - 1, lambda q: t.isf((1 - q) / 2), 0, np.inf
    )


def kumaraswamy(a, b):
    return from_cdf(
        lambda x: a * b * x ** (a - 1) * (1 - x**a) ** (b - 1),
        lambda x: -np.expm1(b * np.log1p(-(x**a))),
        lambda q: (1 - (1 - q) ** (1 / b)) ** (1 / a),
        0,
        1,
    )


def relaxed_bernoulli(temperature, p):
    z = stats.logistic(special.logit(p) / temperature, 1 / temperature)
    return from_cdf(
        lambda x: z.pdf(special.logit(x)) / x / (1 - x),
        lambda x: z.cdf(special.logit(x)),
        lambda q: special.expit(z.ppf(q)),
        0,
        1,
    )


def relaxed_one_hot(temperature, weights):
    marginals = [relaxed_bernoulli(temperature, p) for p in weights / weights.sum()]

    def rvs(size, random_state):
        first = marginals[0].rvs(size, random_state)
        return np.stack([first, 1 - first], 1)

    return Vectors(lambda x: marginals[0].logpdf(x[:, 0]), rvs, None, marginals)


def exp_relaxed(temperature, weights):
    """Of two classes, whose difference is logistic."""
    gap = stats.logistic(np.log(weights[0] / weights[1]) / temperature, 1 / temperature)

    def rvs(size, random_state):
        return special.log_expit(gap.rvs(size, random_state)[:, None] * [1, -1])

    second = types.SimpleNamespace(cdf=lambda y: gap.sf(np.log(-np.expm1(y)) - y))
    return Vectors(lambda y: gap.logpdf(y[:, 0] - y[:, 1]), rvs, None, [None, second])


class VonMises:
    """On [-pi, pi], with circular moments. SciPy's cdf winds on past the ends."""

    def __init__(self, loc, concentration):
        d = stats.vonmises(concentration, loc)
        self.logpdf, self.entropy, self.rvs, self.mean = d.logpdf, d.entropy, d.rvs, lambda: loc
        self.var = lambda: 1 - special.i1(concentration) / special.i0(concentration)
        self.cdf = lambda x: d.cdf(np.clip(x, -np.pi, np.pi)) - d.cdf(-np.pi)
        self.sf = lambda x: d.cdf(np.pi) - d.cdf(np.clip(x, -np.pi, np.pi))
        self.ppf = np.vectorize(lambda q: optimize.brentq(lambda x: self.cdf(x) - q, -np.pi, np.pi))
        self.isf = lambda q: self.ppf(1 - q)


def dirichlet_multinomial(a, count=9):
    def rvs(size, random_state):
        return random_state.multinomial(count, random_state.dirichlet(a, size))

    marginals = [stats.betabinom(count, own, a.sum() - own) for own in a]
    log_mass = stats.dirichlet_multinomial(a, count).logpmf
    logs = log_mass([(i, j, count - i - j) for i in range(count + 1) for j in range(count + 1 - i)])
    return Vectors(log_mass, rvs, lambda: -np.exp(logs) @ logs, marginals)


def multivariate_t(df, loc, factor):
    d = stats.multivariate_t(loc, factor @ factor.T, df)
    marginals = [stats.t(df, m, s) for m, s in zip(loc, linalg.norm(factor, axis=1), strict=True)]
    return Vectors(d.logpdf, d.rvs, d.entropy, marginals)


def reshaped(d, shape):
    def rvs(size, random_state):
        return d.rvs(size=size, random_state=random_state).reshape(-1, *shape)

    return Vectors(lambda x: d.logpdf(x.reshape(len(x), -1)), rvs, d.entropy, d.marginals)


def matrix_normal(loc, left, right):
    return reshaped(gaussian(loc.ravel(), np.kron(left @ left.T, right @ right.T)), loc.shape)


def zero_sums(scale):
    basis = np.kron(linalg.null_space(np.ones((1, 2))), linalg.null_space(np.ones((1, 3))))
    free = stats.multivariate_normal(np.zeros(2), scale**2)
    marginals = [stats.norm(0, scale * size) for size in linalg.norm(basis, axis=1)]
    flat = Vectors(
        lambda x: free.logpdf(x @ basis),
        lambda **k: free.rvs(**k) @ basis.T,
        free.entropy,
        marginals,
    )
    return reshaped(flat, (2, 3))


def wishart(family):
    def make(df, scale):
        d = family(df, scale)
        sign = 1 if family is stats.wishart else -1
        one = (
            stats.gamma(df / 2, 0, 2 * scale[0, 0])
            if sign > 0
            else stats.invgamma(df / 2 - 1, 0, scale[0, 0] / 2)
        )
        # By the change of variables, from the Wishart's entropy.
        direct = stats.wishart(df, np.linalg.matrix_power(scale, sign))
        mean_log_det = special.digamma((df - np.arange(3)) / 2).sum() + np.log(
            linalg.det(2 * direct.scale)
        )
        entropy = direct.entropy() - (sign < 0) * 4 * mean_log_det
        return Vectors(
            lambda x: d.logpdf(x.T), d.rvs, lambda: entropy, [one], mean=d.mean, var=d.var
        )

    return make


def lkj(concentration):
    """In three dimensions, from the independent partial correlations of Lewandowski's C-vine."""
    first, second = (stats.beta(a, a, -1, 2) for a in (concentration + 0.5, concentration))

    def logpdf(x):
        rest = np.sqrt(1 - x[:, 2, 0] ** 2)
        return first.logpdf(x[:, 1:, 0]).sum(1) + second.logpdf(x[:, 2, 1] / rest) - np.log(rest)

    def rvs(size, random_state):
        (a, b), c = first.rvs((2, size), random_state), second.rvs(size, random_state)
        one, rest = np.ones(size), np.sqrt(1 - b**2)
        rows = [
            [one, 0 * a, 0 * a],
            [a, np.sqrt(1 - a**2), 0 * a],
            [b, c * rest, rest * np.sqrt(1 - c**2)],
        ]
        return np.moveaxis(rows, -1, 0)

    def root(d):
        return d.expect(lambda r: np.sqrt(1 - r**2))

    mean = np.diag([1, root(first), root(first) * root(second)])
    u, v = first.var(), second.var()
    squares = np.array([[1, 0, 0], [u, 1 - u, 0], [u, v * (1 - u), (1 - u) * (1 - v)]])
    entropy = 2 * first.entropy() + second.entropy() + first.expect(lambda r: np.log1p(-(r**2)) / 2)
    marginals = [None] * 3 + [first, None, None, first]
    return Vectors(
        logpdf, rvs, lambda: entropy, marginals, mean=lambda: mean, var=lambda: squares - mean**2
    )


def sorted_uniforms(low, high):
    each, marginals = (
        stats.uniform(low, high - low),
        [stats.beta(k, 4 - k, low, high - low) for k in (1, 2, 3)],
    )
    return Vectors(
        lambda x: np.log(6) + each.logpdf(x).sum(1),
        lambda size, random_state: np.sort(each.rvs((size, 3), random_state)),
        lambda: 3 * each.entropy() - np.log(6),
        marginals,
    )


def wishart_factor(df, scale):
    """Bartlett's factor has independent elements, and the scale's root maps it linearly."""
    root, chi = np.linalg.cholesky(scale), stats.chi(df - np.arange(3))
    below, log_det = np.tri(3, k=-1), np.log(np.diag(root)) @ [1, 2, 3]

    def logpdf(x):
        a = np.linalg.solve(root, x)
        normals = stats.norm.logpdf(a[:, below == 1]).sum(1)
        return chi.logpdf(a.diagonal(0, 1, 2)).sum(1) + normals - log_det

    return Vectors(
        logpdf,
        lambda **k: np.linalg.cholesky(stats.wishart(df, scale).rvs(**k)),
        lambda: chi.entropy().sum() + 3 * stats.norm.entropy() + log_det,
        [stats.chi(df, 0, root[0, 0])],
        mean=lambda: root * chi.mean(),
        var=lambda: root**2 @ (below + np.diag(chi.var())),
    )


def lkj_matrix(concentration):
    """From the same partial correlations as `lkj`. Each correlation is a beta variate."""
    first, second = (stats.beta(a, a, -1, 2) for a in (concentration + 0.5, concentration))

    def logpdf(x):
        a, b = x[:, 1, 0], x[:, 2, 0]
        room = np.sqrt((1 - a**2) * (1 - b**2))
        partial = (x[:, 2, 1] - a * b) / room
        return first.logpdf(a) + first.logpdf(b) + second.logpdf(partial) - np.log(room)

    def rvs(**options):
        factor = lkj(concentration).rvs(**options)
        return factor @ factor.mT

    return Vectors(
        logpdf,
        rvs,
        lambda: 2 * first.entropy() + second.entropy() + first.expect(lambda r: np.log1p(-r * r)),
        [None, first, first, first, None, first],
        mean=lambda: np.eye(3),
        var=lambda: first.var() * (1 - np.eye(3)),
    )


# A path of three, a pair that is listed twice, and the island 4.
BORDERS = [(0, 2), (5, 2), (1, 3), (3, 1)]
NEIGHBOURS = np.array([[{i, j} in map(set, BORDERS) for j in range(6)] for i in range(6)], float)


def car(correlation, precision, loc):
    matrix = np.diag(NEIGHBOURS.sum(1).clip(1)) - correlation * NEIGHBOURS
    return gaussian(loc, np.linalg.inv(precision * matrix))


def icar(scale):
    covariance = scale**2 * np.linalg.pinv(np.diag(NEIGHBOURS.sum(1).clip(1)) - NEIGHBOURS)
    variances, basis = (x[..., 2:] for x in np.linalg.eigh(covariance))
    free = stats.multivariate_normal(np.zeros(4), variances)
    marginals = [stats.norm(0, sd) for sd in np.sqrt(np.diag(covariance))]
    return Vectors(
        lambda x: free.logpdf(x @ basis),
        lambda **k: free.rvs(**k) @ basis.T,
        free.entropy,
        marginals,
    )


def projected_normal(mean):
    """In three dimensions, where the integral along a ray has a short closed form."""

    def logpdf(x):
        t = x @ mean
        radial = (1 + t**2) * stats.norm.cdf(t) + t * stats.norm.pdf(t)
        return np.log(radial / (2 * np.pi)) - (mean @ mean - t**2) / 2

    def rvs(**options):
        y = stats.multivariate_normal(mean).rvs(**options)
        return y / linalg.norm(y, axis=1, keepdims=True)

    # On a sphere the first coordinate is uniform, so its density is that summed round a circle.
    height, turn = np.linspace(-1, 1, 1001), np.linspace(0, 2 * np.pi, 32, endpoint=False)[:, None]
    radius = np.sqrt(1 - height**2)
    points = np.stack(np.broadcast_arrays(height, radius * np.cos(turn), radius * np.sin(turn)), -1)
    density = 2 * np.pi * np.exp(logpdf(points)).mean(0)
    below = integrate.cumulative_trapezoid(density, height, initial=0)
    return Vectors(
        logpdf, rvs, None, [types.SimpleNamespace(cdf=lambda x: np.interp(x, height, below))]
    )


LINKS = np.float32([[0, 1, -0.5], [1, 0, 0], [-0.5, 0, 0]])


def linked_exponentials(rate, r):
    each, normal = stats.expon(0, 1 / rate), stats.multivariate_normal(None, np.eye(3) + r * LINKS)

    def logpdf(x):
        z = stats.norm.isf(each.sf(x))
        return normal.logpdf(z) + (each.logpdf(x) - stats.norm.logpdf(z)).sum(1)

    return Vectors(
        logpdf,
        lambda **k: each.ppf(stats.norm.cdf(normal.rvs(**k))),
        lambda: normal.entropy() + (each.entropy() - stats.norm.entropy()).sum(),
        [stats.expon(0, 1 / one) for one in rate],
    )
