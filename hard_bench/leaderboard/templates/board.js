for (const form of document.querySelectorAll("form.dynascore")) {
  const sliders = [...form.querySelectorAll("input")];
  const body = form.querySelector("tbody");
  const converted = sliders.map((slider) => slider.dataset.converted.split(" ").map(Number));
  const rows = [...body.rows].map((element, place) => ({
    element,
    converted: converted.map((values) => form.dataset.scale * values[place]),
  }));

  const update = () => {
    const total = sliders.reduce((sum, slider) => sum + slider.valueAsNumber, 0);
    const weights = sliders.map((slider) => (total ? slider.valueAsNumber / total : 0));
    form.querySelectorAll("output").forEach((output, index) => {
      output.textContent = `${Math.round(100 * weights[index])}%`;
    });
    for (const row of rows) {
      row.score = row.converted.reduce((sum, value, index) => sum + value * weights[index], 0);
    }
    for (const row of [...rows].sort((a, b) => b.score - a.score)) {
      const rank = 1 + rows.filter((other) => other.score > row.score + 1e-8).length;
      row.element.cells[0].textContent = total ? rank : "–";
      const score = row.score.toFixed(form.dataset.decimals).replace("-", "−");
      row.element.querySelector("b").textContent = total ? score : "–";
      body.append(row.element);
    }
    fitTable(body.closest(".scroll"));
  };

  update();
  form.addEventListener("input", update);
  // The sliders take their first values only after this event.
  form.addEventListener("reset", () => setTimeout(update));
  form.addEventListener("submit", (event) => event.preventDefault());
}

// A link to one board opens it.
const openLinked = () => document.getElementById(location.hash.slice(1))?.setAttribute("open", "");
addEventListener("hashchange", openLinked);
openLinked();
