// Searches the stack tree, leaving the matching calls with what leads to and from them.

function searchTree() {
  const wanted = byId("search").value.trim().toLowerCase();
  const tree = byId(byId("libraries").checked ? "full-tree" : "own-tree");
  for (const step of tree.querySelectorAll(".step")) {
    step.classList.toggle("found", wanted !== "" && step.textContent.toLowerCase().includes(wanted));
  }
  const matches = (branch) => branch.firstElementChild.querySelector(".found") !== null;
  const belowAMatch = new Set();
  for (const branch of tree.querySelectorAll(".branch")) {
    if (matches(branch) || belowAMatch.has(branch.parentElement)) belowAMatch.add(branch);
    const leadsToAMatch = branch.querySelector(".found") !== null;
    branch.hidden = wanted !== "" && !leadsToAMatch && !belowAMatch.has(branch);
    if (leadsToAMatch) branch.open = true;
  }
  const found = tree.querySelectorAll(".found").length;
  byId("matches").textContent = wanted && `${found} ${found === 1 ? "match" : "matches"}`;
}

byId("search").addEventListener("input", searchTree);
byId("libraries").addEventListener("change", searchTree);

addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input")) return;
  event.preventDefault();
  byId("search").focus();
});
