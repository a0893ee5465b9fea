"""Judge draws against reference moments, with no help from any library in the race."""

import numpy as np
from libraries import CHAINS, DRAWS
from scipy import special, stats


def ess(chains):
    """Effective sample size of (chain, draw) values: split chains, Geyer's monotone sequence."""
    halves = chains.reshape(2 * len(chains), -1)
    n = halves.shape[1]
    spectrum = np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * n)
    covariance = np.fft.irfft(abs(spectrum) ** 2)[:, :n].mean(axis=0) / n
    pooled = covariance[0] + halves.mean(axis=1).var(ddof=1)
    correlation = 1 - (covariance[0] * n / (n - 1) - covariance) / pooled
    correlation[0] = 1
    pairs = np.minimum.accumulate(correlation[0::2] + correlation[1::2])
    return halves.size / max(2 * pairs[pairs > 0].sum() - 1, 1 / np.log10(halves.size))


def judge(draws, reference):
    """The smallest bulk ESS, and the worst error in Monte Carlo standard errors."""
    sizes, errors = [], []
    for name, want in reference.items():
        site = np.asarray(draws[name.removeprefix("log ")])
        site = np.log(site) if name.startswith("log ") else site  # where a missed funnel shows
        columns = site.reshape(CHAINS, DRAWS, -1).transpose(2, 0, 1)
        noise = 1 / want.get("ess", 5000)  # the reference's own
        for x, mean, sd in zip(columns, want["mean"], want["sd"], strict=True):
            ranks = stats.rankdata(x).reshape(x.shape)
            sizes.append(ess(special.ndtri((ranks - 0.375) / (x.size + 0.25))))
            for values, expected in ((x, mean), ((x - mean) ** 2, sd**2)):
                spread = values.std() * np.sqrt(1 / ess(values) + noise)
                errors.append(abs(values.mean() - expected) / spread)
    return float(np.min(sizes)), float(np.max(errors))


def distance(draws, reference):
    """The worst error of a mean, and the worst ratio of standard deviations."""
    means, ratios = [], []
    for name, want in reference.items():
        site = np.asarray(draws[name.removeprefix("log ")]).reshape(CHAINS * DRAWS, -1)
        site = np.log(site) if name.startswith("log ") else site
        means.append(abs(site.mean(0) - want["mean"]) / want["sd"])
        ratios.append(np.exp(abs(np.log(site.std(0) / want["sd"]))))
    return float(np.concatenate(means).max()), float(np.concatenate(ratios).max())
