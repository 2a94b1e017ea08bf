"""Hard continuous targets with exact moments and log Z.

Each constructor takes an array namespace, `torch` or `jax.numpy`, so that conca and its peer
evaluate the same formula in float32. `HELD_OUT_TARGETS` were not run while the sampler was tuned.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import special, stats

LOG_2PI = math.log(2 * math.pi)


@dataclass(frozen=True)
class HardTarget:
    energy: Callable
    log_z: float
    means: np.ndarray
    #: NaN where a squared deviation is too heavy-tailed for a normal standard error.
    variances: np.ndarray
    bounds: tuple | None = None

    @property
    def dimension(self):
        return len(self.means)


def as_float32(xp, values):
    return xp.asarray(np.asarray(values, dtype=np.float32))


def compute_normal_energies(xp, deviations, log_std):
    return (deviations * xp.exp(-log_std)) ** 2 / 2 + log_std + LOG_2PI / 2


def create_funnel(xp, dimension, std):
    """Return Neal's funnel, whose first variable is the log variance of the others."""

    def compute_energies(x):
        log_variance = x[:, 0]
        conditional = (x[:, 1:] ** 2).sum(1) * xp.exp(-log_variance) / 2
        return log_variance**2 / (2 * std**2) + (dimension - 1) / 2 * log_variance + conditional

    variances = np.array([std**2] + [np.nan] * (dimension - 1))
    log_z = dimension / 2 * LOG_2PI + math.log(std)
    return HardTarget(compute_energies, log_z, np.zeros(dimension), variances)


def integrate_linear_hierarchy(energy, create_covariance, observations, noise_stds):
    """Integrate over log tau, the first variable, on which the others depend as a Gaussian.

    Tau has a half-Cauchy(5) prior, and the last variables are observed with Gaussian noise.
    """
    log_taus = np.linspace(-14, 6, 801)
    observed = slice(-len(observations), None)
    log_weights = []
    first_moments = []
    second_moments = []
    for log_tau in log_taus:
        covariance = create_covariance(math.exp(log_tau))
        marginal = covariance[observed, observed] + np.diag(noise_stds**2)
        gain = np.linalg.solve(marginal, covariance[observed]).T
        means = np.append(log_tau, gain @ observations)
        variances = np.append(0, np.diag(covariance - gain @ covariance[observed]))
        log_prior = math.log(2 / (5 * math.pi)) - math.log1p(math.exp(2 * log_tau) / 25) + log_tau
        log_weights.append(log_prior + stats.multivariate_normal.logpdf(observations, cov=marginal))
        first_moments.append(means)
        second_moments.append(variances + means**2)
    return summarize_quadrature(energy, log_taus, log_weights, first_moments, second_moments)


def summarize_quadrature(energy, grid, log_weights, first_moments, second_moments, bounds=None):
    weights = special.softmax(log_weights)
    means = weights @ np.array(first_moments)
    log_z = special.logsumexp(log_weights) + math.log(grid[1] - grid[0])
    return HardTarget(energy, log_z, means, weights @ np.array(second_moments) - means**2, bounds)


def create_observation_energy(xp, observations, noise_stds):
    """Return the energy of the half-Cauchy prior and of the observations of a hierarchy."""
    values = as_float32(xp, observations)
    stds = as_float32(xp, noise_stds)
    constant = float(np.sum(np.log(noise_stds) + LOG_2PI / 2)) - math.log(2 / (5 * math.pi))

    def compute_energies(log_tau, effects):
        prior = xp.log1p(xp.exp(2 * log_tau) / 25) - log_tau
        return prior + (((effects - values) / stds) ** 2).sum(1) / 2 + constant

    return compute_energies


def create_group_hierarchy(xp, observations, noise_stds):
    """Return the centered model of (log tau, mu, effects), with effects ~ N(mu, tau)."""
    observation_energy = create_observation_energy(xp, observations, noise_stds)

    def compute_energies(x):
        effects = compute_normal_energies(xp, x[:, 2:] - x[:, 1:2], x[:, :1]).sum(1)
        mean_prior = x[:, 1] ** 2 / 50 + math.log(5) + LOG_2PI / 2
        return effects + mean_prior + observation_energy(x[:, 0], x[:, 2:])

    def create_covariance(tau):
        return 25 + np.diag([0] + [tau**2] * len(observations))

    return integrate_linear_hierarchy(compute_energies, create_covariance, observations, noise_stds)


def create_eight_schools(xp):
    """Return the model of the coaching experiments in Rubin (1981)."""
    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    return create_group_hierarchy(xp, effects, np.array([15.0, 10, 16, 11, 9, 11, 10, 18]))


def create_many_groups(xp):
    rng = np.random.default_rng(0)
    noise_stds = rng.uniform(1, 3, 30)
    return create_group_hierarchy(xp, rng.normal(2, np.hypot(1, noise_stds)), noise_stds)


def create_random_walk(xp):
    """Return a random walk of 20 noisily observed steps, with an unknown step size tau."""
    rng = np.random.default_rng(1)
    observations = rng.normal(0, 0.5, 20).cumsum() + rng.normal(size=20)
    observation_energy = create_observation_energy(xp, observations, np.ones(20))
    differences = as_float32(xp, np.eye(20) - np.eye(20, k=1))
    times = np.arange(1, 21)

    def compute_energies(x):
        steps = compute_normal_energies(xp, x[:, 1:] @ differences, x[:, :1]).sum(1)
        return steps + observation_energy(x[:, 0], x[:, 1:])

    def create_covariance(tau):
        return tau**2 * np.minimum.outer(times, times)

    return integrate_linear_hierarchy(
        compute_energies, create_covariance, observations, np.ones(20)
    )


def create_poisson_hierarchy(xp):
    """Return (beta, rates), with beta ~ Exponential(1), rates ~ Gamma(2, beta) and counts."""
    counts = np.array([0.0, 1, 1, 2, 3, 5, 8, 13, 2, 0, 4])
    shapes = counts + 2
    exponents = as_float32(xp, shapes - 1)

    def compute_energies(x):
        rates = x[:, 1:]
        terms = (x[:, :1] + 1) * rates - exponents * xp.log(rates)
        return terms.sum(1) + x[:, 0] - 2 * len(counts) * xp.log(x[:, 0])

    betas = np.linspace(1e-3, 6, 3000)[:, None]
    log_weights = (special.gammaln(shapes) - shapes * np.log1p(betas) + 2 * np.log(betas)).sum(1)
    return summarize_quadrature(
        compute_energies,
        betas[:, 0],
        log_weights - betas[:, 0],
        np.hstack([betas, shapes / (betas + 1)]),
        np.hstack([betas**2, shapes * (shapes + 1) / (betas + 1) ** 2]),
        bounds=(0, None),
    )


def create_gaussian_mixture(xp, weights, centers, stds):
    """Return a normalized mixture of isotropic Gaussians."""
    weights, centers, stds = np.array(weights), np.array(centers), np.array(stds)
    dimension = centers.shape[1]
    log_factors = as_float32(xp, np.log(weights) - dimension * (np.log(stds) + LOG_2PI / 2))
    center_array = as_float32(xp, centers)
    coefficients = as_float32(xp, 0.5 / stds**2)

    def compute_energies(x):
        log_terms = log_factors - coefficients * ((x[:, None] - center_array) ** 2).sum(2)
        maxima = xp.amax(log_terms, 1)
        return -xp.log(xp.exp(log_terms - maxima[:, None]).sum(1)) - maxima

    means = weights @ centers
    variances = weights @ (centers**2 + stds[:, None] ** 2) - means**2
    return HardTarget(compute_energies, 0.0, means, variances)


def create_ring_of_modes(xp):
    angles = np.arange(8) * np.pi / 4
    centers = 10 * np.stack([np.cos(angles), np.sin(angles)], 1)
    return create_gaussian_mixture(xp, np.arange(1, 9) / 36, centers, np.full(8, 0.5))


def create_product(distribution, energy, dimension, bounds=None):
    """Return independent copies of a SciPy `distribution`, whose density `energy` gives."""
    median = distribution.median()
    log_z = -energy(np, median) - distribution.logpdf(median)
    has_light_tails = np.isfinite(distribution.stats("k")) and distribution.stats("k") < 5
    variance = distribution.var() if has_light_tails else np.nan

    def create_target(xp):
        return HardTarget(
            lambda x: energy(xp, x).sum(1),
            dimension * log_z,
            np.full(dimension, distribution.mean()),
            np.full(dimension, variance),
            bounds,
        )

    return create_target


def create_rotation(dimension):
    return np.linalg.qr(np.random.default_rng(0).normal(size=(dimension, dimension))).Q


def create_rotated_log_gamma(xp):
    rotation = create_rotation(12)
    matrix = as_float32(xp, rotation)

    def compute_energies(x):
        rotated = x @ matrix
        return (xp.exp(rotated) - 2 * rotated).sum(1)

    means = rotation.sum(1) * special.digamma(2)
    return HardTarget(compute_energies, 0.0, means, np.full(12, special.polygamma(1, 2)))


def create_gaussian(xp, covariance):
    precision = as_float32(xp, np.linalg.inv(covariance))
    log_z = np.linalg.slogdet(2 * np.pi * covariance).logabsdet / 2
    means = np.zeros(len(covariance))
    return HardTarget(lambda x: ((x @ precision) * x).sum(1) / 2, log_z, means, np.diag(covariance))


def create_ill_conditioned_gaussian(xp):
    rotation = create_rotation(50)
    return create_gaussian(xp, rotation * np.logspace(-2, 2, 50) @ rotation.T)


def create_autoregression(xp):
    """Return a stationary AR(1) series of 200 values, with correlation 0.7 and variance 1."""

    def compute_energies(x):
        return x[:, 0] ** 2 / 2 + ((x[:, 1:] - 0.7 * x[:, :-1]) ** 2).sum(1) / 1.02

    log_z = 100 * LOG_2PI + 199 / 2 * math.log(0.51)
    return HardTarget(compute_energies, log_z, np.zeros(200), np.ones(200))


def create_multivariate_t(xp):
    """Return Student's t in 20 variables, with 5 degrees of freedom."""
    log_z = -stats.multivariate_t(np.zeros(20), df=5).logpdf(np.zeros(20))
    return HardTarget(
        lambda x: 12.5 * xp.log1p((x**2).sum(1) / 5), log_z, np.zeros(20), np.full(20, np.nan)
    )


def create_banana(xp):
    def compute_energies(x):
        return x[:, 0] ** 2 / 200 + (x[:, 1] + 0.1 * x[:, 0] ** 2 - 10) ** 2 / 2

    return HardTarget(
        compute_energies, LOG_2PI + math.log(10), np.zeros(2), np.array([100, np.nan])
    )


def create_poisson_log_rate(xp):
    """Return the posterior of a log rate with 1e8 events, which float32 cannot resolve."""
    return HardTarget(
        lambda x: (1e6 * xp.exp(x) - 1e8 * x).sum(1),
        special.gammaln(1e8) - 1e8 * math.log(1e6),
        np.array([special.digamma(1e8) - math.log(1e6)]),
        np.array([special.polygamma(1, 1e8)]),
    )


TUNING_TARGETS = {
    "funnel 2": partial(create_funnel, dimension=2, std=3),
    "funnel 10": partial(create_funnel, dimension=10, std=3),
    "eight schools 10": create_eight_schools,
    "group hierarchy 32": create_many_groups,
    "scale mixture 20": partial(
        create_gaussian_mixture, weights=[0.999, 0.001], centers=np.zeros((2, 20)), stds=[1, 0.1]
    ),
    "Student t 1": create_product(stats.t(3), lambda xp, x: 2 * xp.log1p(x**2 / 3), 1),
    "multivariate t 20": create_multivariate_t,
    "gamma 10": create_product(stats.gamma(1.5), lambda xp, x: x - xp.log(x) / 2, 10, (0, None)),
    "beta 5": create_product(
        stats.beta(0.7, 3), lambda xp, x: 0.3 * xp.log(x) - 2 * xp.log1p(-x), 5, (0, 1)
    ),
    "Gumbel 100": create_product(stats.gumbel_r(), lambda xp, x: x + xp.exp(-x), 100),
    "banana 2": create_banana,
    "two modes 30": partial(
        create_gaussian_mixture,
        weights=[0.3, 0.7],
        centers=np.outer([-1, 1], np.ones(30)),
        stds=[1, 1],
    ),
    "three modes 5": partial(
        create_gaussian_mixture,
        weights=[0.2, 0.3, 0.5],
        centers=8 * np.eye(5)[[0, 1, 4]],
        stds=[0.3, 1, 2],
    ),
    "ill-conditioned 50": create_ill_conditioned_gaussian,
    "autoregression 200": create_autoregression,
    "Poisson rate 1": create_poisson_log_rate,
}

HELD_OUT_TARGETS = {
    "funnel 30": partial(create_funnel, dimension=30, std=2),
    "random walk 21": create_random_walk,
    "Poisson hierarchy 12": create_poisson_hierarchy,
    "three scales 40": partial(
        create_gaussian_mixture,
        weights=[0.2, 0.5, 0.3],
        centers=np.full((3, 40), 2.0),
        stds=[3, 0.5, 0.05],
    ),
    "Student t 25": create_product(stats.t(4), lambda xp, x: 2.5 * xp.log1p(x**2 / 4), 25),
    "truncated normal 8": create_product(
        stats.truncnorm(0.5, 3), lambda xp, x: x**2 / 2, 8, (0.5, 3)
    ),
    "rotated log-gamma 12": create_rotated_log_gamma,
    "ring of modes 2": create_ring_of_modes,
}

HARD_TARGETS = TUNING_TARGETS | HELD_OUT_TARGETS
