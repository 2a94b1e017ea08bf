import re

from support.browser_helpers import click_button, get_card, has_overflow_on_phone

# The positions between the energy barriers.
LEFT_WELL = [0, 12]
RIGHT_WELL = [25, 39]
# Tests the positions of the greedy chain and of the thermal chain, and the temperature.
HAS_CHAIN_STATE_JS = """([greedyRange, thermalRange, temperature]) => {
    const {options} = getElement(document.querySelector(".energy-chart .chart"));
    const [greedy, thermal] = options.series.slice(-2).map(series => series.data[0][0]);
    const isInRange = (position, [low, high]) => low <= position && position <= high;
    return isInRange(greedy, greedyRange) && isInRange(thermal, thermalRange)
        && document.querySelector(".slider").innerText.includes(temperature);
}"""


def wait_for_cold_chains(page, greedy_range, thermal_range):
    """Wait until the temperature is lowest, and each chain is within its inclusive range."""
    arguments = [greedy_range, thermal_range, "0.10"]
    page.wait_for_function(HAS_CHAIN_STATE_JS, arg=arguments, polling=200)


def test_lessons_show_trapped_cold_chain_annealing_and_ordering(open_view, expect):
    page = open_view("landscape")
    chain_card = get_card(page, "Two balls")
    lattice_card = get_card(page, "A magnet")
    expect(lattice_card).to_contain_text("Hot: noise wins")
    lattice_card.get_by_text("Pause").click()

    chain_card.get_by_text("Fast").click()
    click_button(page, "Start cold")
    expect(chain_card).to_contain_text(re.compile(r"[\d,]{6,} steps, the visits are >99% off"))
    wait_for_cold_chains(page, LEFT_WELL, LEFT_WELL)

    click_button(page, "Heat, then cool slowly")
    wait_for_cold_chains(page, LEFT_WELL, RIGHT_WELL)

    chain_card.get_by_text("Pause").click()
    chain_card.locator(".energy-chart").click(position={"x": 265, "y": 50})
    expect(chain_card.locator(".slider").last).to_contain_text("20")
    chain_card.locator(".q-slider [tabindex='0']").last.press("ArrowRight")
    expect(chain_card.locator(".slider").last).to_contain_text("21")
    wait_for_cold_chains(page, [21, 21], [21, 21])

    lattice_card.locator(".q-slider").click(position={"x": 90, "y": 14})
    expect(lattice_card).to_contain_text("Cold: patches grow")
    spin_image = lattice_card.locator("img")
    initial_image = spin_image.get_attribute("src")
    lattice_card.get_by_text("Pause").click()
    expect(spin_image).not_to_have_attribute("src", initial_image)
    assert not has_overflow_on_phone(page)
