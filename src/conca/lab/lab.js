document.onvisibilitychange = () => emitEvent("visibility", !document.hidden);
window.addEventListener("popstate", () => emitEvent("navigate", location.pathname.slice(1)));
// By default, the browser navigates to a file that is dropped outside the drop zone.
document.ondragover = document.ondrop = event => event.preventDefault();

// A grid of buttons is one tab stop, within which the arrow keys move the focus.
document.addEventListener("keydown", event => {
  const grid = event.target.closest?.("[data-column-count]");
  if (!grid) return;
  const columnCount = Number(grid.dataset.columnCount);
  const offsets = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columnCount, ArrowDown: columnCount };
  if (!(event.key in offsets)) return;
  event.preventDefault();
  const buttons = [...grid.querySelectorAll("button")];
  buttons[buttons.indexOf(event.target) + offsets[event.key]]?.focus();
});
document.addEventListener("focusin", event => {
  const buttons = event.target.closest?.("[data-column-count]")?.querySelectorAll("button") ?? [];
  for (const button of buttons) button.tabIndex = button == event.target ? 0 : -1;
});
