"""The effect of temperature on a Metropolis chain and on an Ising lattice."""

import numpy as np
from nicegui import html, ui

from conca.lab.components.charts import Chart
from conca.lab.components.markup import format_percent, render_legend
from conca.lab.components.widgets import (
    MarkupView,
    add_button,
    add_card,
    add_introduction,
    add_row,
    add_slider,
    add_status_label,
)
from conca.lab.page import Page
from conca.lab.views.temperature import charts
from conca.lab.views.temperature.simulations import (
    CHAIN_TEMPERATURE_LIMITS,
    LATTICE_TEMPERATURE_LIMITS,
    POSITION_COUNT,
)
from conca.lab.views.temperature.state import ChainState, LatticeState, describe_phase

# Emits the x coordinate of a click as a fraction of the chart's width.
_CLICK_HANDLER_JS = """event => {
    const bounds = event.currentTarget.getBoundingClientRect();
    emit((event.clientX - bounds.left) / bounds.width);
}"""
_CHAIN_LEGEND = (("primary", "only goes down"), ("accent", "is shaken by heat"))
_HISTOGRAM_LEGEND = (("accent", "its visits"), ("stroke", "Boltzmann: exp(−energy / T)"))
_LATTICE_LEGEND = (("accent", "this magnet, now"), ("stroke", "an endless one, settled"))


class TemperatureView:
    """Two animated simulations, each with a temperature slider."""

    def __init__(self, page: Page) -> None:
        add_introduction(
            "Heat gets you out of a rut",
            "Going only downhill ends in the nearest valley. Heat allows a climb now and then, so "
            "every valley is visited, and the deep ones most. Cool slowly, and the deepest wins.",
        )
        with add_card("Two balls", "Height is energy. Click to drop them somewhere else."):
            _ChainPanel(page, page.workspace.get_state(ChainState))
        with add_card("A magnet", "Each cell likes to agree with its four neighbours."):
            _LatticePanel(page, page.workspace.get_state(LatticeState))


class _ChainPanel:
    """The positions of both chains, and the thermal chain's visit histogram."""

    def __init__(self, page: Page, state: ChainState) -> None:
        self._state = state
        MarkupView().show_markup(render_legend(_CHAIN_LEGEND))
        with html.div().classes("energy-chart") as click_area:
            self._energy_chart = Chart("Two balls in a landscape of three valleys", 190)
        click_area.on(
            "click", lambda event: self._place_at(event.args), js_handler=_CLICK_HANDLER_JS
        )
        self._histogram = Chart("The shaken ball's visits, and Boltzmann's distribution", 90)
        MarkupView().show_markup(render_legend(_HISTOGRAM_LEGEND))
        self._status_label = add_status_label()
        self._build_controls(page)
        page.watch_state(
            lambda: (state.frame_count, state.thermal_chain, state.temperature), self._show_chains
        )
        page.start_animation(state.advance_frame)

    def _build_controls(self, page: Page) -> None:
        state = self._state
        page.bind_control(
            add_slider("Temperature", *CHAIN_TEMPERATURE_LIMITS, step=0.01),
            lambda: state.temperature,
            state.set_temperature,
        )
        page.bind_control(
            add_slider("Drop them at", 0, POSITION_COUNT - 1, step=1),
            lambda: state.start_position,
            state.place_chains,
        )
        with add_row():
            add_button("Heat, then cool slowly", state.start_annealing, primary=True)
            add_button("Start cold", state.start_cold)
            page.bind_attribute(ui.switch("Fast"), state, "is_fast")
            page.bind_attribute(ui.switch("Pause"), state, "is_paused")

    def _place_at(self, relative_position: float) -> None:
        self._state.place_chains(np.clip(relative_position * POSITION_COUNT, 0, POSITION_COUNT - 1))

    def _show_chains(self) -> None:
        state = self._state
        chain = state.thermal_chain
        charts.show_chain_positions(self._energy_chart, state.greedy_chain.position, chain.position)
        charts.show_visit_histogram(self._histogram, chain.visit_counts, state.temperature)
        step_count = chain.visit_counts.sum()
        if step_count == 0:
            self._status_label.text = "No visits yet at this temperature."
        else:
            distance = format_percent(chain.compute_total_variation(state.temperature))
            self._status_label.text = f"After {step_count:,} steps, the visits are {distance} off."


class _LatticePanel:
    """The spins of an Ising lattice, and its magnetization beside the exact curve."""

    def __init__(self, page: Page, state: LatticeState) -> None:
        self._state = state
        self._spin_image = html.img(alt="The magnet's cells").classes("magnet")
        self._phase_label = add_status_label()
        slider = add_slider("Temperature", *LATTICE_TEMPERATURE_LIMITS, step=0.01)
        page.bind_attribute(slider, state, "temperature")
        with add_row():
            add_button("Shuffle", state.randomize_spins)
            page.bind_attribute(ui.switch("Pause"), state, "is_paused")
        self._magnetization_chart = Chart("The magnetisation against temperature", 160)
        MarkupView().show_markup(render_legend(_LATTICE_LEGEND))
        page.watch_state(
            lambda: (state.frame_count, state.lattice, state.temperature), self._show_lattice
        )
        page.start_animation(state.advance_frame)

    def _show_lattice(self) -> None:
        spins = self._state.lattice.spins
        temperature = self._state.temperature
        magnetization = abs(float(spins.mean()))
        self._spin_image.props["src"] = charts.encode_spin_image(spins)
        charts.show_magnetization(self._magnetization_chart, temperature, magnetization)
        self._phase_label.text = describe_phase(temperature, magnetization)
