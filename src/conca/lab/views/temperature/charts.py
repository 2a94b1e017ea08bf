"""Charts of the energy function, the visit histogram, the spins and the magnetization."""

import base64
import io

import numpy as np
lazy from PIL import Image

from conca.lab.components.charts import (
    NO_MARGINS,
    Chart,
    Color,
    Options,
    create_area,
    create_axis,
    create_hidden_axis,
    create_line,
    create_markers,
)
from conca.lab.views.temperature.simulations import (
    CRITICAL_TEMPERATURE,
    ENERGIES,
    LATTICE_TEMPERATURE_LIMITS,
    POSITION_COUNT,
    compute_boltzmann_distribution,
    compute_energies,
    compute_exact_magnetization,
)

_POSITION_LIMITS = (-0.5, POSITION_COUNT - 0.5)
_ENERGY_LIMITS = (-0.5, 6.9)
_MARKER_DIAMETER = 16
_SPIN_UP_RGB = (13, 106, 112)
_SPIN_DOWN_RGB = (246, 222, 196)


def show_chain_positions(chart: Chart, greedy_position: int, thermal_position: int) -> None:
    """Show the energy function with a marker on it for each chain."""
    positions = np.linspace(*_POSITION_LIMITS, 2 * POSITION_COUNT + 1)
    energies = compute_energies(positions)
    greedy_offset = _MARKER_DIAMETER / 2 + 1
    thermal_offset = greedy_offset
    if thermal_position == greedy_position:
        thermal_offset += _MARKER_DIAMETER  # Stacks the markers, so that both are visible.
    chart.show_series(
        create_hidden_axis(*_POSITION_LIMITS),
        create_hidden_axis(*_ENERGY_LIMITS),
        [
            create_area(positions, energies, "terrain"),
            create_line(positions, energies, "text-muted"),
            _create_chain_marker(greedy_position, "primary", greedy_offset),
            _create_chain_marker(thermal_position, "accent", thermal_offset),
        ],
        NO_MARGINS,
    )


def _create_chain_marker(position: int, color: Color, y_offset: float) -> Options:
    energy = ENERGIES[position]
    return create_markers([position], [energy], color, _MARKER_DIAMETER, y_offset=y_offset)


def show_visit_histogram(chart: Chart, visit_counts: np.ndarray, temperature: float) -> None:
    """Show the visit frequencies with the Boltzmann distribution at `temperature`."""
    frequencies = visit_counts / max(1, visit_counts.sum())
    probabilities = compute_boltzmann_distribution(temperature)
    bin_edges = np.arange(POSITION_COUNT + 1) - 0.5
    chart.show_series(
        create_hidden_axis(*_POSITION_LIMITS),
        create_hidden_axis(0, 1.25 * float(probabilities.max())),
        [
            create_area(np.repeat(bin_edges, 2)[1:-1], np.repeat(frequencies, 2), "accent"),
            create_line(np.arange(POSITION_COUNT), probabilities, "text"),
        ],
        NO_MARGINS,
    )


def encode_spin_image(spins: np.ndarray) -> str:
    """Return the data URL of a PNG image with one pixel per spin."""
    image = Image.fromarray((spins < 0).astype(np.uint8))
    image.putpalette(_SPIN_UP_RGB + _SPIN_DOWN_RGB)
    buffer = io.BytesIO()
    image.save(buffer, "png", bits=1, compress_level=1)
    return f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def show_magnetization(chart: Chart, temperature: float, magnetization: float) -> None:
    """Show the exact magnetization curve with a marker for the simulated lattice."""
    min_temperature, max_temperature = LATTICE_TEMPERATURE_LIMITS
    # The grid is densest just below the critical temperature, where the slope diverges.
    offsets = (CRITICAL_TEMPERATURE - min_temperature) * np.linspace(1, 0, 40) ** 4
    temperatures = np.append(CRITICAL_TEMPERATURE - offsets, max_temperature)
    chart.show_series(
        create_axis("temperature", min=min_temperature, max=max_temperature),
        create_axis("magnetisation", min=0, max=1, interval=0.5),
        [
            create_line(temperatures, compute_exact_magnetization(temperatures), "text"),
            create_markers([temperature], [magnetization], "accent"),
        ],
    )
