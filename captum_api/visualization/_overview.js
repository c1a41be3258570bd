// The value of an option lists the entries that it stands for, by their first positions.
const controls = document.querySelector("search");
const list = document.querySelector("[data-entries]");
const [query, order, show] = ["query", "order", "show"].map((id) => document.getElementById(id));
const entries = [...list.children];
const plain = (text) => text.normalize("NFKD").replace(/\p{Diacritic}/gu, "").toLowerCase();
const texts = entries.map((entry) => plain((entry.querySelector("summary") ?? entry).textContent));

function filter() {
  const words = plain(query.value).split(/\s+/);
  const wanted = new Set(JSON.parse(show.value));
  entries.forEach((entry, i) => {
    entry.hidden = !(wanted.has(i) && words.every((word) => texts[i].includes(word)));
  });
  const count = entries.filter((entry) => !entry.hidden).length;
  controls.querySelector("output").value = `${count} of ${entries.length} shown`;
}

// The entries themselves move, so the Tab key and a screen reader follow what is seen.
function sort() {
  list.replaceChildren();
  for (const i of JSON.parse(order.value)) list.append(entries[i]);
}

query.oninput = show.onchange = filter;
order.onchange = sort;
list.addEventListener("toggle", ({ target }) => target.scrollIntoView({ block: "nearest" }), true);
list.addEventListener("keydown", ({ key, target }) => {
  if (key === "Escape") target.closest("details")?.removeAttribute("open");
});
controls.hidden = false;
// On the way back from an entry's page, a browser restores the choices.
addEventListener("pageshow", () => setTimeout(() => {
  if (order.selectedIndex) sort();
  filter();
}));
