"""Random constrained models, and their solutions by dimod's own evaluation of every state."""

import itertools

import dimod
import numpy as np


def draw_expression(rng, variables, is_quadratic, is_integer):
    def draw_coefficient():
        return int(rng.integers(-5, 6)) if is_integer else round(rng.uniform(-5, 5), 2)

    count = int(rng.integers(1, len(variables) + 1))
    expression = dimod.QuadraticModel() + draw_coefficient()
    for index in rng.choice(len(variables), count, replace=False):
        expression += draw_coefficient() * variables[index]
    for first, second in rng.integers(len(variables), size=(count if is_quadratic else 0, 2)):
        expression += draw_coefficient() * variables[first] * variables[second]
    return expression


def create_random_cqm(seed):
    """Return a model of at most 5,000 states with every kind of variable and constraint."""
    rng = np.random.default_rng(seed)
    cqm = dimod.CQM()
    variables = [dimod.Binary(("b", index)) for index in range(rng.integers(3, 6))]
    if rng.random() < 0.5:
        cqm.add_discrete([("b", index) for index in range(3)], label="discrete")
    is_two_valued = rng.random() < 0.4
    variables += [dimod.Spin(f"s{index}") for index in range(rng.integers(3))]
    for index in range(0 if is_two_valued else 2):
        lower = int(rng.integers(-4, 4))
        upper = lower + int(rng.integers(6))
        variables.append(dimod.Integer(index, lower_bound=lower, upper_bound=upper))
    is_integer = rng.random() < 0.5
    cqm.set_objective(draw_expression(rng, variables, rng.random() < 0.7, is_integer))
    for label in range(rng.integers(1, 5)):
        expression = draw_expression(rng, variables, rng.random() < 0.3, is_integer)
        options = {}
        if rng.random() < 0.25:
            penalty = "quadratic" if is_two_valued and rng.random() < 0.5 else "linear"
            options = {"weight": rng.uniform(0.5, 4), "penalty": penalty}
        sense = rng.choice(["<=", ">=", "=="], p=[0.42, 0.42, 0.16])
        cqm.add_constraint(expression, sense, int(rng.integers(-4, 5)), label=label, **options)
    return cqm


def list_domain(cqm, label):
    if cqm.vartype(label) is dimod.SPIN:
        return [-1, 1]
    return range(int(cqm.lower_bound(label)), int(cqm.upper_bound(label)) + 1)


def find_minimum(cqm, given=None):
    """Return the least energy of a feasible state, or None if there is none."""
    given = given or {}
    domains = [[given[v]] if v in given else list_domain(cqm, v) for v in cqm.variables]
    samples = (np.array(list(itertools.product(*domains))), list(cqm.variables))
    record = dimod.SampleSet.from_samples_cqm(samples, cqm).record
    return min(record.energy[record.is_feasible], default=None)


def evaluate_state(cqm, state):
    """Return dimod's record of one state, with `energy` and `is_feasible`."""
    return dimod.SampleSet.from_samples_cqm(state, cqm).record[0]


def add_sum(cqm, indices, sense, bound, coefficients=None):
    indices = np.ravel(indices).tolist()
    coefficients = [1] * len(indices) if coefficients is None else np.ravel(coefficients).tolist()
    cqm.add_constraint_from_iterable(zip(indices, coefficients, strict=True), sense, bound)


def create_cqm(linear, quadratic=None):
    """Return a model over binary variables 0, 1, ..., without constraints."""
    cqm = dimod.CQM()
    objective = dimod.BQM(dict(enumerate(np.ravel(linear).tolist())), {}, 0, "BINARY")
    if quadratic is not None:
        objective.update(dimod.BQM(quadratic, "BINARY"))
    cqm.set_objective(objective)
    return cqm


def create_permutation_cqm(linear, quadratic=None):
    """Return a model whose variables form a matrix with one 1 per row, and at most one a column."""
    grid = np.arange(linear.size).reshape(linear.shape)
    cqm = create_cqm(linear, quadratic)
    for row in grid:
        add_sum(cqm, row, "==", 1)
    for column in grid.T:
        add_sum(cqm, column, "==" if len(grid) == len(grid.T) else "<=", 1)
    return cqm


def find_best_permutation(linear, quadratic):
    """Return the minimum of `create_permutation_cqm(linear, quadratic)`, by enumeration."""
    row_count, column_count = linear.shape
    columns = np.array(list(itertools.permutations(range(column_count), row_count)))
    cells = columns + column_count * np.arange(row_count)
    products = quadratic[cells[:, :, None], cells[:, None, :]].sum(axis=(1, 2))
    return (linear.ravel()[cells].sum(axis=1) + products).min()
