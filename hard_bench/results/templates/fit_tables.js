// Cuts a table that is wider than its place into parts, each of which repeats the rows' names.
function fitTable(box) {
  const [table, ...parts] = box.children;
  parts.forEach((part) => part.remove());
  table.hidden = false;
  const room = box.clientWidth;
  if (!room || table.offsetWidth <= room) return;

  const origin = table.getBoundingClientRect().left;
  const extent = (cell) => {
    const { left, right } = cell.getBoundingClientRect();
    return [Math.round(left - origin), Math.round(right - origin)];
  };
  const extents = [...table.querySelectorAll("th, td")].map(extent);
  const edges = [...new Set(extents.map(([, right]) => right))].sort((a, b) => a - b);
  const labels = [...table.querySelectorAll("[scope=row]")].map((cell) => extent(cell)[1]);
  const names = Math.max(edges[0], ...labels);
  // Columns under one heading stay together if they fit.
  const headings = [...table.querySelectorAll("thead th")].map(extent);
  const isSeam = (edge) => !headings.some(([left, right]) => left < edge && edge < right);

  for (let start = names; start < edges.at(-1); ) {
    const later = edges.filter((edge) => edge > start);
    const fitting = later.filter((edge) => names + edge - start <= room);
    const end = fitting.findLast(isSeam) ?? fitting.at(-1) ?? later[0];
    const kept = edges.filter((edge) => edge <= names || (start < edge && edge <= end));
    const part = table.cloneNode(true);
    part.className = "part";
    part.querySelectorAll("th, td").forEach((cell, index) => {
      const [left, right] = extents[index];
      const columns = kept.filter((edge) => left < edge && edge <= right).length;
      if (columns) cell.colSpan = columns;
      else cell.remove();
    });
    for (const row of part.querySelectorAll("tbody tr:has(td)")) {
      if (![...row.querySelectorAll("td")].some((cell) => cell.textContent)) row.remove();
    }
    box.append(part);
    start = end;
  }
  table.hidden = box.children.length > 1;
}

const boxes = [...document.querySelectorAll(".scroll")];
const widths = new Map();
// Cutting changes a box's height, so it waits for the next frame and only follows the width.
const watcher = new ResizeObserver((changes) => {
  for (const { target } of changes) {
    if (widths.get(target) !== target.clientWidth) requestAnimationFrame(() => fitTable(target));
    widths.set(target, target.clientWidth);
  }
});
boxes.forEach((box) => watcher.observe(box));
for (const event of ["beforeprint", "afterprint"]) {
  addEventListener(event, () => {
    document.body.classList.toggle("printing", event === "beforeprint");
    boxes.forEach(fitTable);
  });
}
