// Unpacks what `ranks.rs` wrote. Text reaches the page only as text nodes, through `make`.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const text = (phrases) => phrases.map((index) => data.phrases[index]).join("");

const ranks = new Map(
  data.ranks.map(([rank, groups, process, vitals, threads, lists]) => [
    rank,
    {
      rank,
      groups: groups.map((index) => data.groups[index]),
      host: process && data.phrases[process[0]],
      pid: process && process[1],
      vitals,
      threads,
      lists,
    },
  ]),
);

// An element with these classes. Children that are null or false are left out.
function make(tag, classes, ...children) {
  const element = document.createElement(tag);
  if (classes) element.className = classes;
  for (const child of children.flat()) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

// Whether a set such as "0,2-3" holds a rank.
function holds(set, rank) {
  return set.split(",").some((range) => {
    const [first, last = first] = range.split("-").map(Number);
    return first <= rank && rank <= last;
  });
}

// The address names the chosen rank, so that a link to one can be shared.
function choose(rank) {
  location.replace(`#rank=${rank}`);
}
