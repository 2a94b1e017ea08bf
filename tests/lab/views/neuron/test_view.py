from support.browser_helpers import click_button, get_card, has_overflow_on_phone, select_option


def test_lessons_show_contradiction_and_weight_penalty(open_view, expect):
    page = open_view("neuron")
    prediction_card = get_card(page, "Tonight's answer")
    probabilities = page.locator(".probability")
    step_label = get_card(page, "The neuron").locator(".slider")
    click_button(page, "Add an evening")
    click_button(page, "evening 8, went out")
    expect(get_card(page, "Past evenings")).to_contain_text("Evenings 7 and 8 have the same facts")
    expect(step_label).to_contain_text("1,000")
    expect(page.locator(".contradiction")).to_have_text(["49%", "49%"])

    click_button(page, "Start again")
    expect(probabilities.nth(6)).to_have_text("92%")
    expect(prediction_card).to_contain_text("No (a yes: <1%)")
    expect(get_card(page, "What it has learned")).to_contain_text("Study makes a yes much less")
    select_option(page, "Learning rule", "Log loss: a few careful ones")
    expect(get_card(page, "The neuron")).to_contain_text("(bias)")
    expect(probabilities.last).to_have_text("14%")
    assert not has_overflow_on_phone(page)

    click_button(page, "remove evening 2")
    expect(probabilities).to_have_count(7)
    page.reload()
    expect(probabilities).to_have_count(7)
    expect(page.get_by_label("evening 2, drink")).to_have_attribute("aria-pressed", "true")
