// Reveals what needs a script, and shows the rank that the address names.

function showChosenRank() {
  const input = byId("chosen");
  const rank = Number(location.hash.match(/^#rank=(\d+)$/)?.[1] ?? input.defaultValue);
  if (document.activeElement !== input) input.value = rank;
  showRank(rank);
  markOnMap(rank);
}

byId("chosen").addEventListener("input", ({ target }) => {
  if (/^\d+$/.test(target.value)) choose(target.value);
});

addEventListener("hashchange", () => {
  showChosenRank();
  // In a narrow window the panel is not beside what was clicked.
  const isByLink = document.activeElement.matches("a");
  if (isByLink) byId("chosen").scrollIntoView({ block: "nearest" });
});

byId("panel").hidden = false;
byId("search").hidden = false;
drawMap();
showChosenRank();
