"""CP-SAT and SCIP on one core. Each returns (CPU seconds, energy) for every incumbent.

Building a peer's model is not timed. Where the conca model counts coloring conflicts, the peers
get them as hard constraints, and CP-SAT gets a tour as a circuit: these are their better models.
"""

import itertools
import operator
import threading
import time
from dataclasses import replace

lazy import pyscipopt
lazy from ortools.sat.python import cp_model

COMPARISONS = {"<=": operator.le, ">=": operator.ge, "==": operator.eq}


def forbid_products(problem):
    """Return the problem in which each product of the objective is constrained to be zero."""
    result = replace(problem, products=problem.products[:0], constraints=list(problem.constraints))
    for pair in problem.products[:, :2]:
        result.add_constraint(pair, "<=", 1)
    return result


def create_circuit_model(distances):
    model = cp_model.CpModel()
    pairs = list(itertools.permutations(range(len(distances)), 2))
    arcs = [(tail, head, model.new_bool_var("")) for tail, head in pairs]
    model.add_circuit(arcs)
    model.minimize(sum(int(distances[tail, head]) * literal for tail, head, literal in arcs))
    return model


def create_linearized_model(problem):
    model = cp_model.CpModel()
    variables = [model.new_bool_var("") for _ in problem.linear]
    for indices, coefficients, sense, bound in problem.constraints:
        activity = cp_model.LinearExpr.weighted_sum([variables[i] for i in indices], coefficients)
        model.add(COMPARISONS[sense](activity, bound))
    for first, second, _ in problem.products.tolist():
        product = model.new_bool_var("")
        model.add_bool_or([~variables[first], ~variables[second], product])
        model.add_bool_and([variables[first], variables[second]]).only_enforce_if(product)
        variables.append(product)
    costs = problem.linear.tolist() + problem.products[:, 2].tolist()
    model.minimize(cp_model.LinearExpr.weighted_sum(variables, costs))
    return model


def run_cp_sat(problem, time_limit):
    """Run the portfolio of 8 workers, which includes local search, for `time_limit` of CPU time."""
    if problem.distances is None:
        model = create_linearized_model(problem)
    else:
        model = create_circuit_model(problem.distances)
    incumbents = []

    class IncumbentLogger(cp_model.CpSolverSolutionCallback):
        def on_solution_callback(self):
            incumbents.append((time.process_time() - start_time, self.objective_value))

    def enforce_time_limit():
        while not is_finished.wait(0.05):
            if time.process_time() - start_time > time_limit:
                solver.stop_search()

    solver = cp_model.CpSolver()
    solver.parameters.num_workers = 8
    is_finished = threading.Event()
    start_time = time.process_time()
    threading.Thread(target=enforce_time_limit).start()
    try:
        solver.solve(model, IncumbentLogger())
    finally:
        is_finished.set()
    return incumbents


def run_scip(problem, time_limit):
    model = pyscipopt.Model()
    model.hideOutput()
    variables = [model.addVar(vtype="B", obj=cost) for cost in problem.linear.tolist()]
    for indices, coefficients, sense, bound in problem.constraints:
        terms = zip(indices, coefficients, strict=True)
        activity = pyscipopt.quicksum(weight * variables[i] for i, weight in terms)
        model.addCons(COMPARISONS[sense](activity, bound))
    if len(problem.products):
        products = problem.products.tolist()
        total = pyscipopt.quicksum(cost * variables[i] * variables[j] for i, j, cost in products)
        model.addCons(total <= model.addVar(lb=None, obj=1))
    incumbents = []

    def log_incumbent(model, event):
        energy = model.getSolObjVal(model.getBestSol())
        incumbents.append((time.process_time() - start_time, round(energy)))

    model.attachEventHandlerCallback(log_incumbent, [pyscipopt.SCIP_EVENTTYPE.BESTSOLFOUND])
    model.setParams({"timing/clocktype": 1, "limits/time": time_limit})  # CPU time
    start_time = time.process_time()
    model.optimize()
    return incumbents


PEERS = {"CP-SAT": run_cp_sat, "SCIP": run_scip}
